import * as vscode from 'vscode';
import { LensError } from '../core/error';
import { type Policy, POLICY_FILE, readPolicy } from '../engine/diagnose/policy';
import type { Feedback } from './feedback';
import type { Monitor } from './monitor';
import { Owner } from './owner';

/** The workspace's file of thresholds and acknowledged findings. One that is not trusted must not silence anything. */
export class PolicyFile extends Owner {
  current: Policy = {};

  constructor(
    private readonly monitor: Monitor,
    private readonly feedback: Feedback,
  ) {
    super();
    const { workspace } = vscode;
    const watcher = this.own(workspace.createFileSystemWatcher(`**/${POLICY_FILE}`));
    const events = [watcher.onDidCreate, watcher.onDidChange, watcher.onDidDelete];
    for (const event of [...events, workspace.onDidChangeWorkspaceFolders, workspace.onDidGrantWorkspaceTrust])
      this.own(event(() => this.load()));
    this.load();
  }

  /** In the first folder, where CI runs the command line. */
  get path(): string | undefined {
    const { uri } = vscode.workspace.workspaceFolders?.[0] ?? {};
    return uri?.scheme === 'file' && vscode.workspace.isTrusted
      ? vscode.Uri.joinPath(uri, POLICY_FILE).fsPath
      : undefined;
  }

  load(): void {
    try {
      this.current = this.path === undefined ? {} : readPolicy(this.path);
    } catch (error) {
      if (!(error instanceof LensError)) throw error;
      this.current = {};
      this.feedback.fail(error);
    }
    this.monitor.fleet.setPolicy(this.current);
  }
}
