#!/usr/bin/env bash
# Prepare the bundled model's three datasets in WORK, and `published`, with the published labels.
#
#     scripts/prepare_pizzas.sh DATA WORK
#
# DATA holds pizzagan64 (images, labels.csv), pizzagan320/images and food101-pizza/images, as the
# model card describes them.
set -euo pipefail
data=$1 work=$2
toppings=pepperoni,bacon,mushrooms,onions,peppers,black_olives,tomatoes,fresh_basil,arugula,corn

prepare() {
    [ -e "$work/$2/metadata.csv" ] || forno prepare "$data/$1/images" --out "$work/$2" "${@:3}"
}
prepare pizzagan64 published --labels "$data/pizzagan64/labels.csv" --attributes $toppings
# One table serves both sizes, which keeps both copies of a photo in the same split.
python "$(dirname "$0")/clean_labels.py" "$work/published/metadata.csv" "$work"
prepare pizzagan64 pizzagan64 --labels "$work/pizzagan.csv"
prepare pizzagan320 pizzagan320 --labels "$work/pizzagan.csv" --size 256
prepare food101-pizza food101-pizza --labels "$work/food101.csv" --size 256
