import * as v from 'valibot';
import * as vscode from 'vscode';
import { count } from '../../core/units';
import { FromMap, type Picture } from '../../protocol/overview';
import { Profiles } from '../connections/profiles';
import { Monitor } from '../monitor';
import { Owner } from '../owner';
import { loadPage } from '../page';
import type { Target } from '../targets';
import { detailOf } from './detail';
import { drawFleet } from './picture';

const VIEW_TYPE = 'replicaLens.overview';
/** Each server's answer is a change, and a map of many would be drawn as many times. */
const GATHERING = 100;

/** The map's one panel. The host owns the state, and sends it whole. */
export class Overview extends Owner implements vscode.WebviewPanelSerializer {
  private panel?: vscode.WebviewPanel;
  private selected?: string;
  private commands = new Map<string, [string, Target]>();
  private timer?: NodeJS.Timeout;

  constructor(
    private readonly root: vscode.Uri,
    private readonly profiles: Profiles,
    private readonly monitor: Monitor,
  ) {
    super();
    this.own(vscode.window.registerWebviewPanelSerializer(VIEW_TYPE, this));
    this.own(monitor.onDidChange(() => void (this.panel && (this.timer ??= setTimeout(() => this.send(), GATHERING)))));
    this.own({ dispose: () => clearTimeout(this.timer) });
  }

  show(): void {
    if (this.panel) this.panel.reveal();
    else this.adopt(vscode.window.createWebviewPanel(VIEW_TYPE, 'Replication Overview', vscode.ViewColumn.Active));
  }

  deserializeWebviewPanel(panel: vscode.WebviewPanel): Promise<void> {
    if (this.panel) panel.dispose();
    else this.adopt(panel);
    return Promise.resolve();
  }

  private adopt(panel: vscode.WebviewPanel): void {
    this.panel = panel;
    loadPage(panel.webview, this.root, 'map', 'Replication Overview');
    panel.webview.onDidReceiveMessage((message) => v.is(FromMap, message) && this.receive(message));
    panel.onDidChangeViewState(() => this.monitor.setWatching(this, panel.visible));
    panel.onDidDispose(() => {
      this.panel = undefined;
      this.monitor.setWatching(this, false);
    });
    this.monitor.setWatching(this, true);
  }

  private receive(message: FromMap): void {
    if (message.type === 'select') {
      this.selected = message.id ?? this.selected;
      return this.send();
    }
    const [command, target] = this.commands.get(message.id) ?? [];
    if (command) void vscode.commands.executeCommand(`replicaLens.${command}`, target);
  }

  private send(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    if (!this.panel?.visible) return;
    const { fleet } = this.monitor;
    const { places, arrows, outside } = drawFleet(fleet);
    const all = [...arrows, ...places];
    // Until the user has chosen, it shows where it hurts most, and then stays there.
    const worst = all.find(({ shape, findings }) => shape.tone === 'error' && findings[0]?.code !== 'upstream-trouble');
    this.selected ??= worst?.shape.id;
    const chosen = all.find(({ shape }) => shape.id === this.selected);
    const mayChange =
      vscode.workspace.isTrusted && !this.profiles.all().find(({ name }) => name === chosen?.connection)?.readOnly;
    const { detail, commands = new Map<string, [string, Target]>() } = chosen ? detailOf(chosen, mayChange) : {};
    this.commands = commands;
    const picture: Picture = {
      summary: [
        count(places.length, 'database'),
        count(arrows.length, 'link'),
        count(fleet.problems().length, 'problem'),
      ].join(', '),
      places: [...places.map(({ shape }) => shape), ...outside],
      arrows: arrows.map(({ shape }) => shape),
      detail,
    };
    void this.panel.webview.postMessage(picture);
  }
}
