// Request priorities: background tasks run one at a time, between drags and foreground requests.

import { state } from "./store.js";

const IDLE_DELAY_MS = 200;
const backgroundTasks = new Map();
let foregroundCount = 0;
let idleTime = 0;
let isDraining = false;

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export async function runInForeground(task) {
  foregroundCount++;
  try {
    await task();
  } finally {
    foregroundCount--;
    idleTime = performance.now() + IDLE_DELAY_MS;
  }
}

/** Queues `task`, replacing a queued task with the same `key`. It must handle its own errors. */
export async function scheduleWhenIdle(key, task) {
  backgroundTasks.set(key, task);
  if (isDraining) return;
  isDraining = true;
  do {
    await sleep(20);
    if (state.isDragging || foregroundCount || performance.now() < idleTime || !backgroundTasks.size) continue;
    const [[firstKey, firstTask]] = backgroundTasks;
    backgroundTasks.delete(firstKey);
    await firstTask();
  } while (backgroundTasks.size);
  isDraining = false;
}

export const cancelBackgroundTasks = () => backgroundTasks.clear();
