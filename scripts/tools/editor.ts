import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { delimiter, dirname, join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { poll } from '../../src/core/task';
import { freePort } from './cluster';
import { cachedBin, installFromCondaForge, installFromDebian, onPath } from './install';

const CODE_SERVER_VERSION = '4.114.0';
export const VSIX = resolve('replica-lens.vsix');

const QUIET_SETTINGS = {
  'workbench.startupEditor': 'none',
  'workbench.colorTheme': 'Dark Modern',
  'workbench.tips.enabled': false,
  'workbench.welcomePage.walkthroughs.openOnInstall': false,
  'workbench.enableExperiments': false,
  'workbench.secondarySideBar.defaultVisibility': 'hidden',
  'chat.disableAIFeatures': true,
  'security.workspace.trust.enabled': false,
  'telemetry.telemetryLevel': 'off',
  'extensions.autoCheckUpdates': false,
  'extensions.ignoreRecommendations': true,
  'git.enabled': false,
  'diffEditor.useInlineViewWhenSpaceIsLimited': false,
};

const RESTRICTED_MODE = { 'security.workspace.trust.enabled': true, 'security.workspace.trust.startupPrompt': 'never' };

export function findCodeServer(): string {
  const bin = (): string | undefined =>
    cachedBin('code-server', CODE_SERVER_VERSION) ?? installFromCondaForge('code-server', CODE_SERVER_VERSION);
  const program = process.env.REPLICA_LENS_CODE_SERVER ?? onPath('code-server') ?? bin()?.concat('/code-server');
  if (!program)
    throw new Error(
      'Install VS Code with its code command, or code-server, or micromamba so that code-server can be fetched.',
    );
  return program;
}

export function findChromium(): string {
  const look = (): string | undefined =>
    process.env.REPLICA_LENS_CHROMIUM ?? onPath('chromium', 'chromium-browser', 'google-chrome');
  const program = look() ?? (installFromDebian('chromium') ? look() : undefined);
  if (!program) throw new Error('Install Chromium or Chrome, or set REPLICA_LENS_CHROMIUM to its path.');
  return program;
}

/** Makes a profile of its own in `directory`, and gives the flags that use it. */
export function makeProfile(directory: string, settings: object): string[] {
  // code-server keeps machine settings apart from the user's.
  for (const [folder, values] of Object.entries({ User: { ...QUIET_SETTINGS, ...settings }, Machine: settings })) {
    mkdirSync(join(directory, 'user', folder), { recursive: true });
    writeFileSync(join(directory, 'user', folder, 'settings.json'), JSON.stringify(values, null, 2));
  }
  mkdirSync(join(directory, 'workspace'), { recursive: true });
  return ['--user-data-dir', join(directory, 'user'), '--extensions-dir', join(directory, 'extensions')];
}

export interface RunningEditor {
  url?: string;
  exited: Promise<unknown>;
  stop(): Promise<void>;
}

/** The editor starts helpers of its own, so it gets a process group, and the whole group is ended. */
export function supervise(child: ChildProcess): RunningEditor {
  const exited = once(child, 'exit');
  const stop = async (): Promise<void> => {
    try {
      if (child.pid) process.kill(process.platform === 'win32' ? child.pid : -child.pid, 'SIGKILL');
    } catch {
      // It has already gone.
    }
    await exited;
  };
  return { exited, stop };
}

export async function startCodeServer(
  directory: string,
  { settings = {}, install = true, env = {}, trust = false } = {},
): Promise<RunningEditor & { url: string }> {
  const program = findCodeServer();
  const config = join(directory, 'code-server.yaml');
  const flags = ['--config', config, ...makeProfile(directory, { ...settings, ...(trust && RESTRICTED_MODE) })];
  writeFileSync(config, 'auth: none\n');
  const environment = {
    ...process.env,
    ...env,
    // Its launcher takes node from the PATH, and needs the one that came with it.
    PATH: dirname(program) + delimiter + process.env.PATH,
    EXTENSIONS_GALLERY: '{}',
    XDG_DATA_HOME: directory,
    XDG_CONFIG_HOME: directory,
    VSCODE_IPC_HOOK_CLI: undefined,
    NODE_OPTIONS: undefined,
  };
  if (install) await promisify(execFile)(program, [...flags, '--install-extension', VSIX], { env: environment });
  const address = `127.0.0.1:${await freePort()}`;
  const switches = [
    'telemetry',
    'update-check',
    ...(trust ? [] : ['workspace-trust']),
    'getting-started-override',
    'proxy',
  ].map((name) => `--disable-${name}`);
  const child = spawn(program, [...flags, ...switches, '--ignore-last-opened', '--bind-addr', address], {
    env: environment,
    detached: true,
    stdio: 'ignore',
  });
  const editor = supervise(child);
  const isUp = (): Promise<boolean> =>
    fetch(`http://${address}/healthz`).then(
      ({ ok }) => ok,
      () => false,
    );
  if (!(await poll(isUp, { timeout: 90_000 }))) {
    await editor.stop();
    throw new Error(`code-server did not start; try running ${program} yourself.`);
  }
  return { ...editor, url: `http://${address}/?folder=${encodeURIComponent(join(directory, 'workspace'))}` };
}
