// Runs a resync, and kills itself when step N + 1 is about to start. From outside, a signal would always come late.
import { runResync } from '../../src/engine/resync/run';

const [link, method, step] = JSON.parse(process.argv[2]);
const progress = (message) => message.startsWith(`${step + 1}/`) && process.kill(process.pid, 'SIGKILL');
void runResync(link, { tables: ['t'], method }, undefined, { progress });
