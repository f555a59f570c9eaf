import { mkdtempSync, readFileSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, dirname, join, resolve } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { clientTool, forClientTool, run } from './servers';

/** The commands in a page's console blocks, each with the lines that it is shown to print. */
export function examplesIn(page) {
  const blocks = [...readFileSync(page, 'utf8').matchAll(/^```console\n([^]*?)^```/gm)].map(([, block]) => block);
  return blocks
    .flatMap((block) =>
      block
        .replace(/ \\\n +/g, ' ')
        .split(/^\$ /m)
        .slice(1),
    )
    .map((example) => example.trimEnd().split('\n'))
    .map(([command, ...lines]) => ({ command, lines: lines.filter((line) => line.trim() !== '...') }));
}

/** What differs from run to run. All else must be as shown, counts and exit codes included. */
const VARYING = {
  LSN: /\b[0-9A-F]{1,8}\/[0-9A-F]{1,8}\b/g,
  XID: /(?<=^LSN +LSN +)\d+/g,
  PID: /(?<=process |pg_terminate_backend\()\d+/g,
  TIME: /\d{4}-\d\d-\d\d[ T][\d:.]+/g,
  SIZE: /[\d,.]+ ?[kMG]?B\b/g,
  DURATION: /(≥ )?[\d,.]+ (ms|s|min|h)\b|(?<=_seconds\{.*\} ).+/g,
  // The cutover times its reads, and names the one that took longest.
  SLOWEST: /(?<=DURATION, most of it for )[^.]+/g,
};

const shapeOf = (line) =>
  Object.entries(VARYING)
    .reduce((text, [name, pattern]) => text.replace(pattern, name), line)
    .replace(/\s+/g, ' ')
    .trim();

/**
 * Runs a page's examples in a shell, as a reader would, and requires the lines that it shows, in their order. `databases`
 * become the variables, and in the output their servers get those names. `before` is told each command first.
 */
export async function followPage(page, databases, before = undefined) {
  const folder = mkdtempSync(join(tmpdir(), 'replica-lens-manual-'));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  symlinkSync(resolve('dist/cli.js'), join(folder, 'replica-lens'));
  const entries = Object.entries(databases);
  const [[first, { cluster, uri }]] = entries;
  const env = {
    ...Object.fromEntries(entries.map(([name, { uri }]) => [name, uri])),
    PATH: [folder, dirname(clientTool(cluster, 'psql')), dirname(process.execPath), process.env.PATH].join(delimiter),
  };
  const examples = examplesIn(page);
  expect(examples).not.toEqual([]);
  for (const { command, lines } of examples) {
    await before?.(command);
    const shell = (uri) =>
      run('sh', ['-c', `cd '${folder}' && { ${command}\n} 2>&1`], { env: { ...env, [first]: uri } });
    const { code, stdout } = await (command.startsWith('pg_dump ')
      ? forClientTool(cluster, 'pg_dump', uri, shell)
      : shell(uri));
    const printed = entries
      .reduce(
        (text, [name, { cluster }]) => text.replaceAll(`127.0.0.1:${cluster.port}`, `${name.toLowerCase()}:5432`),
        stdout,
      )
      .replaceAll(`${folder}/`, '');
    if (process.env.REPLICA_LENS_PRINT_EXAMPLES) console.log(`${page}: $ ${command}\n${printed}`);
    const shapes = printed.split('\n').map(shapeOf);
    let at = 0;
    const absent = lines.filter((line) => !(at = shapes.indexOf(shapeOf(line), at) + 1));
    expect([code === 2 || code === 127, absent], `${page}: ${command}\n${printed}`).toEqual([false, []]);
  }
}
