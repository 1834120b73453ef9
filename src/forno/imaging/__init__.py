"""Image tensors: conversion, grids, view geometry and augmentation."""
