import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { until } from './servers';

const MOVED = '25006';

/**
 * Clients that write without end, to whichever of the databases a file names. `write` gives what a commit acknowledges.
 * They retry when told that the database has moved; any other error is kept.
 */
export function startApplication(uris, write, { clients = 2, pause = 0, within = undefined } = {}) {
  const directory = within ?? mkdtempSync(join(tmpdir(), 'replica-lens-route-'));
  const route = join(directory, 'route');
  writeFileSync(route, '');
  const current = () => uris.find((uri) => readFileSync(route, 'utf8').endsWith(`${new URL(uri).port}\n`)) ?? uris[0];
  const seen = { acknowledged: [], refused: 0, errors: [] };
  let running = true;
  const loops = Array.from({ length: clients }, async () => {
    const pools = new Map(
      uris.map((uri) => [uri, new pg.Pool({ connectionString: uri, max: 1 }).on('error', () => undefined)]),
    );
    while (running) {
      try {
        seen.acknowledged.push(await write(pools.get(current())));
        if (pause) await sleep(pause);
      } catch (error) {
        if (error.code === MOVED) seen.refused++;
        else seen.errors.push(error.message);
        await sleep(5);
      }
    }
    await Promise.all([...pools.values()].map((pool) => pool.end()));
  });
  return {
    seen,
    /** The flag by which a cutover points it at the new primary. */
    onSwitch: ['--on-switch', `echo "$REPLICA_LENS_NEW_PORT" >> ${route}`],
    switches: () => readFileSync(route, 'utf8').split('\n').length - 1,
    async writes(more = 5) {
      const goal = seen.acknowledged.length + more;
      await until('the application writes', () => seen.acknowledged.length >= goal || seen.errors.length);
    },
    async stop() {
      running = false;
      await Promise.all(loops);
      if (!within) rmSync(directory, { recursive: true, force: true });
      return seen;
    },
  };
}
