import * as vscode from 'vscode';
import { oneLine } from '../../core/text';
import { count } from '../../core/units';
import type { Profiles } from '../connections/profiles';
import { type Choice, choose } from '../feedback';
import type { Monitor } from '../monitor';
import { Owner } from '../owner';
import { connectionNode } from './connectionNode';
import { FOLDER, type Node, type Tone } from './node';

const COLOURS: Record<Tone, string> = {
  good: 'testing.iconPassed',
  warning: 'list.warningForeground',
  error: 'list.errorForeground',
};

export function themeIcon(icon: string, tone: Tone | undefined): vscode.ThemeIcon {
  return new vscode.ThemeIcon(icon, tone && new vscode.ThemeColor(COLOURS[tone]));
}

/** A node in its place. The object lasts while the node's content changes, so that open menus and hovers stay valid. */
type Row = Node & { id: string; parent?: Row; rows?: Map<string, Row> };

const appearance = ({ label, description, tooltip, icon, tone, context, children }: Node): string =>
  JSON.stringify([label, description, tooltip, icon, tone, context, children !== undefined]);

export class ReplicationTree extends Owner implements vscode.TreeDataProvider<Row> {
  private readonly changes = this.own(new vscode.EventEmitter<Row[] | undefined>());
  readonly onDidChangeTreeData = this.changes.event;
  private readonly view = this.own(
    vscode.window.createTreeView('replicaLens.tree', {
      treeDataProvider: this,
      canSelectMany: true,
      showCollapseAll: true,
    }),
  );
  private readonly root: Row = {
    id: '',
    key: '',
    label: '',
    icon: '',
    children: () => this.profiles.all().map((profile) => connectionNode(this.monitor.fleet, profile)),
  };

  constructor(
    private readonly profiles: Profiles,
    private readonly monitor: Monitor,
  ) {
    super();
    this.own(monitor.onDidChange(() => this.update()));
    this.own(this.view.onDidChangeVisibility(({ visible }) => monitor.setWatching(this, visible)));
    monitor.setWatching(this, this.view.visible);
  }

  private update(): void {
    const changed: Row[] = [];
    this.reconcile(this.root, changed);
    if (changed.length) this.changes.fire(changed.includes(this.root) ? undefined : changed);
    const problems = this.monitor.fleet.problems().length;

    if (problems !== (this.view.badge?.value ?? 0))
      this.view.badge = { value: problems, tooltip: problems ? count(problems, 'problem') : '' };
  }

  /** Brings the rows that have been asked for up to date, and notes only those that look different. */
  private reconcile(parent: Row, changed: Row[]): void {
    const before = parent.rows;
    if (!before) return;
    const nodes = parent.children?.() ?? [];
    parent.rows = new Map(
      nodes.map((node) => [
        node.key,
        before.get(node.key) ?? { ...node, parent, id: `${parent.id}/${JSON.stringify(node.key)}` },
      ]),
    );
    const keys = [...before.keys()];
    if (keys.length !== nodes.length || nodes.some(({ key }, i) => key !== keys[i])) changed.push(parent);
    for (const node of nodes) {
      const row = before.get(node.key);
      if (!row) continue;
      if (appearance(row) !== appearance(node)) changed.push(row);
      this.reconcile(Object.assign(row, node), changed);
    }
  }

  /** Lets the user search every named row, opened or not, and shows the one chosen. */
  async find(): Promise<void> {
    await this.monitor.refresh();
    const choices = (node: Node, path: Node[]): Choice<Node[]>[] =>
      (node.children?.() ?? []).flatMap((child) => {
        const where = path.filter(({ icon }) => icon !== FOLDER).map(({ label }) => label);
        const own = {
          label: child.label,
          description: [where.join(' › '), child.description].filter(Boolean).join(': '),
          value: [...path, child],
        };
        return [...(child.context?.includes('named') ? [own] : []), ...choices(child, own.value)];
      });
    const path = await choose(
      'Find in Replication',
      choices(this.root, []),
      'A table, sequence, subscription, publication or slot',
    );
    const row = path.reduce<Row | undefined>(
      (parent, { key }) => parent && this.getChildren(parent).find((each) => each.key === key),
      this.root,
    );
    if (row) await this.view.reveal(row, { focus: true });
  }

  getParent({ parent }: Row): Row | undefined {
    return parent === this.root ? undefined : parent;
  }

  getChildren(parent = this.root): Row[] {
    if (!parent.rows) {
      parent.rows = new Map();
      this.reconcile(parent, []);
    }
    return [...parent.rows.values()];
  }

  getTreeItem({ id, label, description, tooltip, icon, tone, context, children, expanded }: Row): vscode.TreeItem {
    const { Expanded, Collapsed, None } = vscode.TreeItemCollapsibleState;
    return {
      id,
      label: oneLine(label),
      description: description && oneLine(description),
      tooltip: tooltip ?? [label, description].filter(Boolean).join(': '),
      iconPath: themeIcon(icon, tone),
      contextValue: ` ${context?.filter(Boolean).join(' ') ?? ''} `,
      collapsibleState: !children ? None : expanded ? Expanded : Collapsed,
      accessibilityInformation: { label: [label, description].filter(Boolean).join(', ') },
    };
  }
}
