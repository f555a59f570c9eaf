import { memoize } from '../../core/collections';
import { qualify } from '../../core/names';
import { cycleThrough } from '../topology/cycles';
import { originalOf, subscribedBy, upstreamOf } from '../topology/flow';
import { type Graph, isOneDatabase, type Link } from '../topology/graph';
import { type Finding, finding, gather, worstFirst } from './finding';
import { type Inspection, inspectionFindings } from './inspection';
import { operationFindings } from './operations';
import { cycleFinding, pairFindings, standbyFinding, upstreamFinding } from './pairs';
import { publisherFindings } from './publisher';
import type { SlotFlow, Thresholds } from './slotFlow';
import { growthFindings } from './slotGrowth';
import { workerFindings } from './workers';

/** What is known of a link beyond the graph. */
export interface Knowledge {
  inspection?: Inspection;
  /** By table: how its rows differed when they were last compared. */
  damage?: ReadonlyMap<string, Damage>;
  flow?: SlotFlow;
  thresholds?: Thresholds;
  /** The watching is over. The tree can go on, so there an open verdict is no fault. */
  final?: boolean;
}

/** How a table's rows differed, or why they could not be compared. */
export interface Damage {
  reason: string;
  isUnchecked?: boolean;
}

function damageFindings(damage: ReadonlyMap<string, Damage>): Finding[] {
  return [...damage].flatMap(([table, { reason, isUnchecked }]) =>
    gather(`table ${table}`, [
      isUnchecked
        ? finding(
            'not-checked',
            'warning',
            `Rows of ${table} not checked`,
            `They may differ: ${reason.replace(/\.$/, '')}. Verify the table.`,
            { tables: [table], remedy: 'verify', brief: [table, 'not checked'] },
          )
        : finding(
            'rows-differ',
            'error',
            `Rows of ${table} differ`,
            `When they were last compared: ${reason}. Replication does not correct that; repair or resync the table.`,
            { tables: [table], remedy: 'repair', brief: [table, 'rows differ'] },
          ),
    ]),
  );
}

function ownFindings(
  graph: Graph,
  link: Link,
  { inspection, damage = new Map(), flow, thresholds, final }: Knowledge,
): Finding[] {
  const { view, health } = link;
  const { subscription, publisher } = view;
  const object = `subscription ${subscription.name}`;
  if (health.state === 'standby') return gather(object, [standbyFinding(originalOf(graph, link))]);
  const all = gather(object, [
    ...pairFindings(link),
    ...workerFindings(view, health),
    ...operationFindings(subscription),
    ...publisherFindings(view, flow),
    ...(flow ? growthFindings(flow, thresholds) : []),
    ...(inspection && publisher ? inspectionFindings(inspection, { ...view, publisher }) : []),
    ...damageFindings(damage),
    final &&
      (health.state === 'checking' || health.state === 'starting') &&
      finding(
        'apply-unconfirmed',
        'warning',
        'Apply was not seen to work',
        'No worker lasted and made progress while it was watched; check again in a moment.',
      ),
  ]);
  const lacksTable = all.some(({ code }) => code === 'table-missing');
  return all.map((each) => {
    if (each.remedy === 'why stuck') return { ...each, detail: inspection?.cause };
    // A refresh fails on a table that is not there.
    return each.code === 'not-subscribed' && lacksTable ? { ...each, remedy: 'set up' } : each;
  });
}

/** Gives each link's findings, worst first. It works them out when asked, since most graphs are overtaken before that. */
export function diagnose(graph: Graph, knowledge: (link: Link) => Knowledge): (link: Link) => Finding[] {
  const own = memoize((link: Link) => ownFindings(graph, link, knowledge(link)));
  return memoize((link: Link) => {
    const upstream = upstreamOf(graph, link);
    // A fault in a table that is not passed on stays where it is.
    const reaching = (source: Link): Finding[] => {
      const passed = new Set(
        [link, ...upstream]
          .flatMap((next) =>
            isOneDatabase(next.publisher, source.subscriber) || originalOf(graph, next) === source
              ? subscribedBy(next)
              : [],
          )
          .map(qualify),
      );
      const isPartition = new Set(
        subscribedBy(source)
          .filter(({ ancestors }) => ancestors.length)
          .map(qualify),
      );
      return own(source).filter(
        ({ tables }) => !tables?.length || tables.some((table) => passed.has(table) || isPartition.has(table)),
      );
    };
    return worstFirst([
      ...own(link),
      ...gather(`subscription ${link.view.subscription.name}`, [
        cycleFinding(cycleThrough(graph, link)),
        ...upstream.map((source) => upstreamFinding(source, reaching(source))),
      ]),
    ]);
  });
}
