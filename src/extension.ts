import * as vscode from 'vscode';
import { registerCommands } from './editor/commands';
import { Profiles } from './editor/connections/profiles';
import { Debugger } from './editor/debugger';
import { DifferencesView } from './editor/differences';
import { Documents } from './editor/documents';
import { Feedback } from './editor/feedback';
import { Migrations } from './editor/migrations';
import { Monitor } from './editor/monitor';
import { Overview } from './editor/overview/panel';
import { Plans } from './editor/plans';
import { PolicyFile } from './editor/policy';
import { Reports } from './editor/reports';
import { StatusBar } from './editor/statusBar';
import { Targets } from './editor/targets';
import { Timelines } from './editor/timeline';
import { ReplicationTree } from './editor/tree/view';

export function activate(context: vscode.ExtensionContext): void {
  const feedback = new Feedback();
  const profiles = new Profiles(context.secrets, context.globalState);
  const monitor = new Monitor(profiles, context.globalState);
  const policy = new PolicyFile(monitor, feedback);
  const documents = new Documents();
  const reports = new Reports(documents, monitor);
  const overview = new Overview(context.extensionUri, profiles, monitor);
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
    policy,
    documents,
    reports,
    overview,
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
    overview,
    reports,
    documents,
    policy,
    monitor,
    profiles,
    feedback,
  );
}
