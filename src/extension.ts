import * as vscode from 'vscode';
import { registerCommands } from './editor/commands';
import { Profiles } from './editor/connections/profiles';
import { Debugger } from './editor/debugger';
import { DifferencesView } from './editor/differences';
import { Documents } from './editor/documents';
import { Feedback } from './editor/feedback';
import { Migrations } from './editor/migrations';
import { Monitor } from './editor/monitor';
import { Plans } from './editor/plans';
import { StatusBar } from './editor/statusBar';
import { Targets } from './editor/targets';
import { Timelines } from './editor/timeline';
import { ReplicationTree } from './editor/tree/view';

export function activate(context: vscode.ExtensionContext): void {
  const feedback = new Feedback();
  const profiles = new Profiles(context.secrets, context.globalState);
  const monitor = new Monitor(profiles);
  const documents = new Documents();
  const targets = new Targets(profiles, monitor);
  const plans = new Plans(documents, feedback, monitor);
  const differences = new DifferencesView(documents);
  const debug = new Debugger(targets, documents, plans, feedback, monitor);
  const timelines = new Timelines(context.extensionUri, monitor, targets, debug);
  const tree = new ReplicationTree(profiles, monitor);
  const migrations = new Migrations(targets, monitor);
  const commands = registerCommands({
    feedback,
    profiles,
    monitor,
    documents,
    targets,
    plans,
    differences,
    debug,
    timelines,
    tree,
    migrations,
  });
  context.subscriptions.push(
    ...commands,
    new StatusBar(monitor),
    migrations,
    tree,
    timelines,
    debug,
    differences,
    plans,
    documents,
    monitor,
    profiles,
    feedback,
  );
}
