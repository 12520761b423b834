// The program of a worker's second thread.

import { parentPort, workerData } from 'node:worker_threads';
import { ClaimLoop } from './claim-loop.js';
import type { ThreadSettings, ToThread } from './messages.js';

const port = parentPort!;
const loop = new ClaimLoop(workerData as ThreadSettings, (message) => port.postMessage(message));
port.on('message', (message: ToThread) => void loop.receive(message));
await loop.run();
