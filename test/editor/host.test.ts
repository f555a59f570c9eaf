import { existsSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { downloadAndUnzipVSCode, runTests } from '@vscode/test-electron';
import { build } from 'esbuild';
import { beforeAll, expect, test } from 'vitest';
import { makeProfile, startCodeServer } from '../../scripts/tools/editor';
import { useServers } from '../support/replica';
import { Database } from '../support/servers';
import { Replica } from '../support/subscribe';
import { openBrowser } from '../support/workbench';

const servers = useServers();
const [extension, suite] = [resolve('.'), resolve('out/host.suite.js')];
let desktop;

/** Desktop VS Code needs a display, and either a setting or a way to download it. */
async function findDesktop() {
  if (process.env.REPLICA_LENS_VSCODE) return process.env.REPLICA_LENS_VSCODE;
  if (process.platform === 'linux' && !process.env.DISPLAY) return undefined;
  return downloadAndUnzipVSCode().catch(() => undefined);
}

beforeAll(async () => {
  await build({
    entryPoints: ['test/editor/host.suite.ts'],
    outfile: suite,
    bundle: true,
    platform: 'node',
    external: ['vscode', 'mocha'],
  });
  desktop = await findDesktop();
});

async function inCodeServer(directory, settings, env) {
  const [editor, { browser, page }] = await Promise.all([
    startCodeServer(directory, { settings, env, install: false }),
    openBrowser(),
  ]);
  try {
    const remote = (path) => `vscode-remote://${new URL(editor.url).host}${path}`;
    const payload = [
      ['extensionDevelopmentPath', remote(extension)],
      ['extensionTestsPath', remote(suite)],
    ];
    let finish;
    const finished = new Promise((done) => (finish = done));
    await page.exposeFunction('codeAutomationExit', finish);
    await page.exposeFunction('codeAutomationLog', () => undefined);
    await page.goto(`${editor.url}&payload=${encodeURIComponent(JSON.stringify(payload))}`, { waitUntil: 'commit' });
    await Promise.race([finished, page.waitForEvent('close', { timeout: 170_000 })]);
  } finally {
    await browser.close();
    await editor.stop();
  }
}

async function runSuite(settings, variables) {
  const directory = mkdtempSync(join(tmpdir(), 'replica-lens-host-'));
  const env = { ...variables, HOST_RESULT: join(directory, 'result.json') };
  try {
    if (desktop) {
      const launchArgs = [...makeProfile(directory, settings), join(directory, 'workspace')];
      await runTests({
        vscodeExecutablePath: desktop,
        extensionDevelopmentPath: extension,
        extensionTestsPath: suite,
        extensionTestsEnv: env,
        launchArgs,
      }).catch(() => undefined);
    } else await inCodeServer(directory, settings, env);
    if (!existsSync(env.HOST_RESULT)) throw new Error('The extension host died before the suite ended.');
    return JSON.parse(readFileSync(env.HOST_RESULT, 'utf8'));
  } finally {
    rmSync(directory, { recursive: true, force: true, maxRetries: 5 });
  }
}

test('the extension-host suite passes', async () => {
  const replica = await servers.replica({ schema: 'CREATE TABLE t (id int PRIMARY KEY)' });
  await replica.disable();
  await replica.pub.sql("ALTER TABLE t ADD added text; CREATE INDEX ON t (added); INSERT INTO t VALUES (1, 'x')");
  const second = new Replica(
    replica.pub,
    await Database.create(servers.subscriber, 'CREATE TABLE t (id int PRIMARY KEY, added text)'),
  );
  await second.subscribe();
  const connections = Object.entries({ source: replica.pub, replica: replica.sub, second: second.sub }).map(
    ([name, { uri }]) => ({ name, connection: uri }),
  );
  expect(await runSuite({ 'replicaLens.connections': connections }, { HOST_SUBSCRIPTION: replica.name })).toEqual({
    ran: 5,
    failures: [],
  });
});

test('a dead extension host fails it', () => expect(runSuite({}, { HOST_DIES: '1' })).rejects.toThrow('host died'));
