import { resolve } from 'node:path';
import { run } from '../support/servers';

export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

export async function seconds(work) {
  const start = performance.now();
  await work();
  return (performance.now() - start) / 1000;
}

/** Runs the sides in turn, so that a slow spell hits them alike, and gives each one's median. */
export async function race(runs, sides) {
  const times = sides.map(() => []);
  for (let i = 0; i < runs; i++) for (const [j, side] of sides.entries()) times[j].push(await seconds(side));
  return times.map(median);
}

const REPORT_MEMORY = `data:text/javascript,process.on('exit',()=>console.error('peak',process.resourceUsage().maxRSS))`;

/** The whole command-line process. Gives its output and its peak memory in MB. */
export async function cli(expectedCode, ...args) {
  const { code, stdout, stderr } = await run(process.execPath, [
    '--import',
    REPORT_MEMORY,
    resolve('dist/cli.js'),
    ...args,
  ]);
  if (code !== expectedCode) throw new Error(`Exit ${code} from ${args[0]}: ${stdout}${stderr}`);
  return { stdout, megabytes: Math.round(/peak (\d+)/.exec(stderr)[1] / 1024) };
}

export async function must(program, args) {
  const { code, stderr } = await run(program, args);
  if (code) throw new Error(`${program}: ${stderr}`);
}

export function report(what, ours, peer, peerName, more = '') {
  console.log(
    `${what}: ${ours.toFixed(2)} s; ${peerName} ${peer.toFixed(2)} s; time ratio ${(ours / peer).toFixed(2)}${more && `; ${more}`}`,
  );
}
