import type { DebugProtocol } from '@vscode/debugprotocol';
import { bytesBetween, formatLsn } from '../core/lsn';
import { count, formatBytes } from '../core/units';
import { slotOf } from '../engine/catalog/snapshot';
import { UNCHANGED, type Value } from '../engine/pgoutput/messages';
import type { PendingTransaction } from '../engine/stepping/backlog';
import { type Change, readChanges, type Row, showChange, showValue } from '../engine/stepping/changes';
import type { Stepper } from '../engine/stepping/stepper';
import { summariseTables } from '../engine/stepping/summary';
type Variable = DebugProtocol.Variable;
type Expansion = (page: DebugProtocol.VariablesArguments) => Variable[] | Promise<Variable[]>;

const PAGE = 100;
const LONGEST_VALUE = 10_000;

const leaf = (name: string, value: string, type?: string): Variable => ({ name, value, type, variablesReference: 0 });
const typeOf = (value: Value): string => (value === null ? 'null' : value === UNCHANGED ? 'not sent' : 'text');

/** What the Variables view shows at one stop. */
export class Variables {
  private readonly expansions: Expansion[] = [];

  constructor(private readonly stepper: Stepper) {}

  async expand(page: DebugProtocol.VariablesArguments): Promise<Variable[]> {
    return (await this.expansions[page.variablesReference - 1]?.(page)) ?? [];
  }

  scopes(transaction: PendingTransaction | undefined): DebugProtocol.Scope[] {
    const scope = (name: string, expansion: Expansion, more = {}): DebugProtocol.Scope => ({
      name,
      variablesReference: this.expansions.push(expansion),
      expensive: false,
      ...more,
    });
    const subscription = scope('Subscription', () => this.subscription());
    if (!transaction) return [subscription];
    const { xid, commitLsn, endLsn, commitTime, tables, changes } = transaction;
    return [
      scope(`Next: ${count(changes, 'change')}`, (page) => this.changes(transaction, page), {
        indexedVariables: changes,
      }),
      scope('Transaction', () => [
        leaf('xid', String(xid)),
        leaf('commit LSN', formatLsn(commitLsn)),
        leaf('end LSN', formatLsn(endLsn)),
        leaf('committed', new Date(commitTime).toISOString()),
        leaf('tables', summariseTables(tables)),
      ]),
      subscription,
    ];
  }

  private async subscription(): Promise<Variable[]> {
    const { subscription, publisher } = await this.stepper.reread();
    const { restartLsn, safeWalSize } = slotOf(subscription, publisher) ?? {};
    return [
      leaf('position', formatLsn(this.stepper.position)),
      leaf('publisher', formatLsn(publisher.server.lsn)),
      leaf('WAL held', formatBytes(bytesBetween(restartLsn, publisher.server.lsn) ?? 0)),
      ...(safeWalSize === undefined ? [] : [leaf('WAL until the slot is lost', formatBytes(Math.max(0, safeWalSize)))]),
    ];
  }

  private async changes(
    transaction: PendingTransaction,
    { filter, start = 0, count: size }: DebugProtocol.VariablesArguments,
  ): Promise<Variable[]> {
    if (filter === 'named') return [];
    const { sessions, subscription } = this.stepper;
    const changes = await readChanges(sessions.publisher, subscription, transaction, { start, count: size || PAGE });
    return changes.map((change) => ({
      name: String(change.index),
      value: showChange(change, 40),
      variablesReference: change.type === 'truncate' ? 0 : this.expansions.push(() => this.rows(change)),
    }));
  }

  private rows({ old, new: row }: Change): Variable[] {
    const columns = (values: Row): Variable[] =>
      [...values].map(([name, value]) => leaf(name, showValue(value, LONGEST_VALUE), typeOf(value)));
    const branch = (name: string, values: Row | undefined): Variable[] =>
      values
        ? [
            {
              name,
              value: count(values.size, 'column'),
              variablesReference: this.expansions.push(() => columns(values)),
            },
          ]
        : [];
    return [...branch('old', old), ...branch('new', row)];
  }
}
