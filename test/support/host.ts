import { existsSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { downloadAndUnzipVSCode, runTests } from '@vscode/test-electron';
import { build } from 'esbuild';
import { makeProfile, startCodeServer } from '../../scripts/tools/editor';
import { openBrowser } from './workbench';

const [extension, suite] = [resolve('.'), resolve('out/host.suite.js')];
let desktop;

/** Desktop VS Code needs a display, and either a setting or a way to download it. */
async function findDesktop() {
  if (process.env.REPLICA_LENS_VSCODE) return process.env.REPLICA_LENS_VSCODE;
  if (process.platform === 'linux' && !process.env.DISPLAY) return undefined;
  return downloadAndUnzipVSCode().catch(() => undefined);
}

export async function buildHostSuite() {
  await build({
    entryPoints: ['test/editor/host.suite.ts'],
    outfile: suite,
    bundle: true,
    platform: 'node',
    external: ['vscode', 'mocha'],
  });
  desktop = await findDesktop();
  if (!desktop && process.env.REPLICA_LENS_DESKTOP === 'required') throw new Error('Desktop VS Code could not be had.');
}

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

export async function runSuite(settings, variables) {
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
