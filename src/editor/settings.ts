import { homedir } from 'node:os';
import * as vscode from 'vscode';
import { DEFAULT_JOBS, parseJobs } from '../engine/verify/ranges';
import { type CutoverRequest, MAX_OUTAGE_SECONDS, parseOutage } from '../engine/workflows/cutover/request';

export function privilegesSetting(): boolean {
  return vscode.workspace.getConfiguration('replicaLens').get('comparePrivileges', false);
}

export function marginSetting(): bigint {
  return BigInt(
    Math.max(0, Math.trunc(vscode.workspace.getConfiguration('replicaLens').get('sequenceMargin', 0)) || 0),
  );
}

export function jobsSetting(): number {
  return parseJobs(String(vscode.workspace.getConfiguration('replicaLens').get('verifyJobs', DEFAULT_JOBS)));
}

/** Their scope keeps a workspace from setting them, and the commands do not run among its files. */
export function cutoverSettings(): Pick<CutoverRequest, 'hooks' | 'maxOutageSeconds'> {
  const settings = vscode.workspace.getConfiguration('replicaLens.cutover');
  const [block, onSwitch, abort] = ['onBlock', 'onSwitch', 'onAbort'].map(
    (name) => settings.get(name, '').trim() || undefined,
  );
  return {
    hooks: { block, switch: onSwitch, abort, directory: homedir() },
    maxOutageSeconds: parseOutage(String(settings.get('maxOutageSeconds', MAX_OUTAGE_SECONDS))),
  };
}

export function migrationSettings(scope?: vscode.Uri): { files: string[]; publisher?: string; schema?: string } {
  const settings = vscode.workspace.getConfiguration('replicaLens.migrations', scope);
  const [publisher, schema] = ['publisher', 'schema'].map((name) => settings.get(name, '').trim() || undefined);
  return { files: settings.get('files', []), publisher, schema };
}
