import { setTimeout as sleep } from 'node:timers/promises';
import { hasCode, LensError } from '../../core/error';
import { findNamed, listSome } from '../../core/names';
import type { Task } from '../../core/task';
import { readSnapshot } from '../catalog/read';
import { isLost, slotsOfInterest } from '../catalog/slots';
import { closeAll, Session } from '../connection/session';
import { type Finding, finding, gather, isProblem } from '../diagnose/finding';
import { flowOf, LITTLE, type SlotFlow, type Thresholds } from '../diagnose/slotFlow';
import { slotsShown } from '../diagnose/slots';
import { upstreamOf } from '../topology/flow';
import {
  type Database,
  type Graph,
  isOneDatabase,
  isReachable,
  isSettled,
  type Link,
  type Member,
  type SlotTrack,
} from '../topology/graph';
import { findSubscription, requireLogicalWal } from '../topology/link';
import { Observer, type ReadableMember } from '../topology/observe';
import { noteIfAhead } from './failover/sightings';
import { isBehind, SlotProbes } from './slotProbes';

export interface StatusRequest {
  /** A member whose endpoint has a side has that role only. The roles of the others are found. */
  members: readonly Member[];
  /** Only the links that this accepts are reported, and those upstream of them looked at. */
  only?: (link: Link) => boolean;
  subscription?: string;
  thresholds?: Thresholds;
  /** Watch for long enough to give rates, even where nothing is wrong. */
  measures?: boolean;
}

export interface Status {
  graph: Graph;
  /** What was asked about. */
  links: Link[];
  databases: Database[];
  flows: SlotFlow[];
}

function sourceOf(member: Member, sessions: Session[], { signal }: Task): ReadableMember {
  let opening: Promise<Session> | undefined;
  let error: LensError | undefined;
  const open = async (): Promise<Session> => {
    const session = await Session.open(member.endpoint, signal);
    sessions.push(session);
    return session;
  };
  return {
    ...member,
    async read() {
      try {
        return error ? { error } : { snapshot: await readSnapshot(await (opening ??= open())) };
      } catch (failure) {
        if (!(failure instanceof LensError) || hasCode(failure, 'cancelled')) throw failure;
        return { error: (error = failure) };
      }
    },
  };
}

function asked({ links }: Graph, { only, subscription: name }: StatusRequest): Link[] {
  return links.filter((link) => {
    const { subscriber, view } = link;
    const isNamed = name === undefined || findNamed(name, view.subscriber.subscriptions) === view.subscription;
    return subscriber.endpoint.side !== 'publisher' && isNamed && (only?.(link) ?? true);
  });
}

/** With one publisher and one subscriber, or with no answer at all, there is nothing to report but the failure. */
function requireAnswer({ databases }: Graph): void {
  const roles = databases.map(({ endpoint }) => endpoint.side);
  const isPair = roles.every((side, i) => side && roles.indexOf(side) === i);
  const failed = databases.flatMap(({ error }) => error ?? []);
  if (failed[0] && (isPair || failed.length === databases.length)) throw failed[0];
}

const SLOT_INTERVAL = 400;
const LONGEST_WATCH = 90_000;

/** Goes on reading for as long as that could change what is said of a slot. */
async function watchSlots(
  observe: () => Promise<Graph>,
  request: StatusRequest,
  task: Task,
): Promise<Pick<Status, 'graph' | 'flows'>> {
  const { thresholds = {}, measures } = request;
  const probes = new SlotProbes();
  const deadline = Date.now() + LONGEST_WATCH;
  for (; ; await sleep(SLOT_INTERVAL)) {
    const graph = await observe();
    const links = new Set(asked(graph, request).flatMap((link) => [link, ...upstreamOf(graph, link)]));
    const isShown = ({ link, slot, database }: SlotTrack): boolean =>
      link ? links.has(link) : database.endpoint.side !== 'subscriber' && slotsShown(database).includes(slot);
    const tracks = graph.slots.filter((track) => isReachable(track.database) && isShown(track));
    const flows = (): SlotFlow[] => tracks.map((track) => flowOf(track, probes.of(track), thresholds));
    const matters = ({ link, slot, retainsTooMuch }: SlotFlow): boolean =>
      Boolean(measures) || retainsTooMuch || thresholds.maxLagSeconds !== undefined || (!link && slot.active);
    const probed = flows().filter((flow) => isBehind(flow) && matters(flow));
    await probes.probe(probed, task.signal);
    const open = flows().find(({ isOpen }) => isOpen);
    const isMeasuring = ({
      link,
      walRate,
      slot,
      unconfirmedBytes = 0,
      doneIn,
      history: { samples },
    }: SlotFlow): boolean =>
      link
        ? link.health.state === 'streaming' && unconfirmedBytes >= LITTLE && doneIn === undefined && samples.length < 8
        : walRate === undefined && samples.length > 0 && !isLost(slot);
    const hasTime = Date.now() < deadline;
    if (open && hasTime) task.progress?.(`Watching slot ${open.slot.name}, to see why it is behind or keeps WAL`);
    else if (!hasTime || !measures || !flows().some(isMeasuring)) {
      await probes.probe(probed, task.signal, true);
      return { graph, flows: flows() };
    }
  }
}

/** Watches the members until the health of what was asked about is clear. Any one of them is enough. */
export async function readStatus(request: StatusRequest, task: Task = {}): Promise<Status> {
  const sessions: Session[] = [];
  const observer = new Observer(request.members.map((member) => sourceOf(member, sessions, task)));
  const isClear = (graph: Graph): boolean => {
    if (!request.only) requireAnswer(graph);
    return asked(graph, request).every((link) => [link, ...upstreamOf(graph, link)].every(isSettled));
  };
  const { graph, flows } = await watchSlots(() => observer.until(isClear), request, task).finally(() =>
    closeAll(sessions),
  );
  graph.links.forEach(noteIfAhead);
  const isFirst = (database: Database): boolean =>
    graph.databases.find(
      (other) => isOneDatabase(other, database) && other.endpoint.side === database.endpoint.side,
    ) === database;
  const links = asked(graph, request).filter(({ subscriber }) => isFirst(subscriber));
  const reachable = graph.databases.filter(isReachable);
  const subscribers = reachable.filter(({ endpoint }) => endpoint.side !== 'publisher');
  if (!links.length) {
    const someone = subscribers.find(({ snapshot }) => snapshot.subscriptions.length) ?? subscribers[0];
    if (someone && request.subscription !== undefined && reachable.length === graph.databases.length)
      findSubscription(someone.snapshot, request.subscription);
    for (const { endpoint, snapshot } of reachable) if (endpoint.side === 'publisher') requireLogicalWal(snapshot);
  }
  const isConcerned = (database: Database): boolean =>
    request.subscription === undefined ||
    database.endpoint.side !== undefined ||
    !isReachable(database) ||
    links.some(
      ({ publisher, subscriber }) => isOneDatabase(publisher, database) || isOneDatabase(subscriber, database),
    );
  return { graph, links, flows, databases: graph.databases.filter(isFirst).filter(isConcerned) };
}

/** What keeps a database from having the role that it was named for, or any. */
export function roleFindings(
  { graph, links }: Pick<Status, 'graph' | 'links'>,
  { name, endpoint, snapshot, error }: Database,
): Finding[] {
  if (!snapshot || error || endpoint.side === 'publisher') return [];
  const publishes = !endpoint.side && snapshot.publications.length + slotsOfInterest(snapshot).length > 0;
  const own = links.filter(({ subscriber }) => subscriber.name === name);
  const publishers = graph.databases.filter((each) => each.endpoint.side === 'publisher');
  const isStranger = endpoint.side && publishers.length > 0 && publishers.every(isReachable) && own.length > 0;
  return gather(`database ${snapshot.server.database}`, [
    !snapshot.subscriptions.length &&
      !publishes &&
      finding(
        'no-subscription',
        'error',
        'No subscription',
        'This database subscribes to nothing, so no change arrives; check the address, or set up a replica.',
      ),
    isStranger &&
      own.every(({ publisher, candidates }) => !publisher && !candidates.length) &&
      finding(
        'wrong-publisher',
        'error',
        'Not fed by this publisher',
        `None of its subscriptions has a slot on ${listSome(publishers.map((each) => each.name))}; check the addresses.`,
      ),
  ]);
}

export const flowFor = ({ flows }: Status, link: Link): SlotFlow | undefined =>
  flows.find((flow) => flow.link === link);

export function statusHasProblems(status: Status, findingsOf: (link: Link) => Finding[]): boolean {
  const { links, databases } = status;
  return (
    databases.some((database) => database.error ?? roleFindings(status, database).length) ||
    links.some((link) => !['streaming', 'standby'].includes(link.health.state) || findingsOf(link).some(isProblem)) ||
    // With only publishers, all that can be wrong is a slot.
    (!links.length && databases.some(({ snapshot }) => snapshot && slotsOfInterest(snapshot).some(isLost)))
  );
}
