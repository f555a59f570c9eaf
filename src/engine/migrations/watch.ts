import { unique } from '../../core/collections';
import { qualify } from '../../core/names';
import { probe } from '../schema/read/probes';
import { typeOf } from '../schema/syntax';
import type { Constraint } from '../schema/tables';
import { type Audience, familiesOf, receivedIn } from './effect';
import { type Rejection, rejectionsIn } from './faults';
import type { Reach } from './reach';
import type { Command, Outage, Rehearsed, RehearsedFile } from './rehearsed';
import { Scratch } from './scratch';
import { type Harm, harmsOf, UNPROBED } from './timing';
import type { State } from './tracker';

/** Follows one file for what no single statement shows: how long a table rejects writes, and what is wrong at the end. */
export class Watch {
  /** Those that have begun and not ended. `isSeen` says that a commit has shown it to the application. */
  private readonly open = new Map<number, Outage & { isSeen?: boolean }>();
  private readonly touched = new Map<number, Rehearsed>();
  private probed = UNPROBED;
  /** These rejected writes before the file. */
  private readonly faulty = new Set<number>();

  constructor(
    private readonly scratch: Scratch,
    private readonly audience: Audience,
    private readonly result: RehearsedFile,
    private readonly start: State,
  ) {}

  private rejections(state: State, oids: readonly number[]): Map<number, Rejection> {
    return rejectionsIn(state, oids, this.audience, this.scratch.version);
  }

  note(statement: Rehearsed, { tables, node }: Command, after: State): void {
    // A publication that nobody subscribes to rejects writes just the same.
    const oids = typeOf(node).includes('Publication') ? [...after.names.keys()] : tables.map(({ oid }) => oid);
    for (const oid of this.rejections(
      this.start,
      oids.filter((each) => !this.touched.has(each)),
    ).keys())
      this.faulty.add(oid);
    const rejections = this.rejections(after, oids);
    for (const oid of oids) {
      this.touched.set(oid, statement);
      const [known, rejection] = [this.open.get(oid), rejections.get(oid)];
      if (rejection && !this.faulty.has(oid))
        this.open.set(oid, {
          from: statement,
          ...known,
          ...rejection,
          last: statement,
          isNew: !this.start.names.has(oid),
        });
      if (rejection) continue;
      this.faulty.delete(oid);
      this.open.delete(oid);
      if (known?.isSeen && !known.isNew && after.names.has(oid))
        this.result.outages.push({ ...known, until: statement });
    }
  }

  noteWrites(
    statement: Rehearsed,
    { writes, updates, ...reach }: Reach,
    targets: readonly string[],
    state: State,
  ): void {
    const oidsOf = (names: readonly string[]): number[] => names.flatMap((name) => state.oids.get(name) ?? []);
    const received = new Set(receivedIn(state, this.audience).map(qualify));
    statement.reach = { ...reach, writes: unique([...(statement.reach?.writes ?? []), ...oidsOf(writes)]) };
    [statement.rejection] = this.rejections(state, oidsOf(updates)).values();
    statement.targets = targets.map((table) => ({
      table,
      isSent: familiesOf(state.schema, [table]).some((name) => received.has(name)),
      isNew: !this.start.names.has(state.oids.get(table) ?? 0),
      keys: state.schema
        .on<Constraint>(table, 'constraint')
        .flatMap(({ props, facts }) => ('pu'.includes(props.type) ? facts.columns.slice(0, 1) : [])),
    }));
  }

  commit(): void {
    for (const outage of this.open.values()) outage.isSeen = true;
  }

  async finish(end: State): Promise<void> {
    this.result.end = end;
    this.result.outages.push(...this.open.values());
    const risks = await this.risksIn(end, true);
    const known = risks.length ? await this.risksIn(this.start, false) : [];
    for (const risk of risks.filter(({ reason }) => !known.some((each) => each.reason === reason))) {
      const family = familiesOf(end.schema, [risk.relation ?? '']).flatMap(
        (name) => this.touched.get(end.oids.get(name) ?? 0) ?? [],
      );
      const statement = family.sort((a, b) => b.index - a.index)[0];
      if (statement) this.result.risks.push({ ...risk, statement });
    }
  }

  /** Of the touched tables, where both sides have the same schema. Only the present state can be probed. */
  private async risksIn(state: State, isPresent: boolean): Promise<Harm[]> {
    const { session, version } = this.scratch;
    const names = new Set(
      familiesOf(
        state.schema,
        [...this.touched.keys()].flatMap((oid) => state.names.get(oid) ?? []),
      ),
    );
    const tables = receivedIn(state, this.audience).filter((table) => names.has(qualify(table)));
    if (!tables.length) return [];
    const sides = { publisher: state.schema, subscriber: state.schema };
    if (isPresent) {
      // The probe has transactions of its own.
      await session.query('COMMIT');
      this.probed = await probe(
        { publisher: session, subscriber: session },
        { ...sides, versions: { publisher: version, subscriber: this.audience.version } },
        tables,
      );
      await session.query('BEGIN');
    }
    return harmsOf({ ...sides, probed: this.probed }, tables, { audience: this.audience, version });
  }
}
