import { copyFileSync, existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const SOURCE = 'node_modules/@electric-sql/pglite';

/** Puts PGlite's files in `folder`, with a cluster that is ready to start, since initdb takes ten times as long. */
export async function copyEmbeddedServer(folder: string): Promise<void> {
  const { version } = JSON.parse(readFileSync(join(SOURCE, 'package.json'), 'utf8')) as { version: string };
  const stamp = join(folder, 'VERSION');
  if (existsSync(stamp) && readFileSync(stamp, 'utf8') === version) return;
  mkdirSync(folder, { recursive: true });
  copyFileSync(join(SOURCE, 'LICENSE'), join(folder, 'LICENSE'));
  for (const name of readdirSync(join(SOURCE, 'dist')).filter((each) => /\.(wasm|data|tar\.gz)$/.test(each)))
    copyFileSync(join(SOURCE, 'dist', name), join(folder, name));

  const { PGlite } = await import('@electric-sql/pglite');
  const database = await PGlite.create({ initDbStartParams: ['--wal-segsize=1'] });
  await database.exec('UPDATE pg_database SET datistemplate = false');
  for (const template of ['template0', 'template1']) await database.exec(`DROP DATABASE ${template}`);
  await database.exec('CHECKPOINT');
  writeFileSync(join(folder, 'cluster.tgz'), Buffer.from(await (await database.dumpDataDir('gzip')).arrayBuffer()));
  await database.close();
  writeFileSync(stamp, version);
}
