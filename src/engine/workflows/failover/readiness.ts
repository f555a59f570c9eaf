import { LensError } from '../../../core/error';
import { listSome } from '../../../core/names';
import type { Task } from '../../../core/task';
import { syncSlotOf } from '../../catalog/slots';
import { isSameCluster, type Snapshot } from '../../catalog/snapshot';
import { resolveAddresses } from '../../connection/address';
import type { Endpoint } from '../../connection/endpoint';
import { isReachable, type Member } from '../../topology/graph';
import { slotProblem } from '../../topology/link';
import { readStatus, type Status } from '../status';
import { type Piece, publisherPieces, slotPieces, subscriberPieces } from './pieces';
import { reaches, readStandby, type Standby } from './standby';

export interface Survivor {
  kind: 'subscription' | 'slot';
  name: string;
  /** The member that has it. */
  database: string;
  /** Which end of it the standby would take over. */
  end: 'publisher' | 'subscriber';
  /** It survives if nothing is. */
  missing: Piece[];
}

export interface Readiness {
  standby: string;
  primary: string;
  survivors: Survivor[];
  cautions: string[];
}

export const survives = ({ missing }: Survivor): boolean => !missing.length;

function slotSurvivors(
  { graph, links }: Status,
  member: string,
  primary: Snapshot,
  standby: Standby,
  only: boolean,
): Survivor[] {
  const common = publisherPieces(primary, standby);
  const fed = links.filter(
    ({ view }) => view.publisher && isSameCluster(view.publisher, primary) && !view.subscriber.server.inRecovery,
  );
  const subscriptions = fed.map(({ view, subscriber }): Survivor => {
    const { subscription, publisher = primary } = view;
    const slot = primary.slots.find(({ name }) => name === subscription.slotName);
    const missing = slot
      ? slotPieces(slot, standby, { subscription, version: view.subscriber.server.version })
      : [{ code: 'slot-lost', message: slotProblem({ ...view, publisher }) ?? '' }];
    return {
      kind: 'subscription',
      name: subscription.name,
      database: subscriber.name,
      end: 'publisher',
      missing: [...common, ...missing],
    };
  });
  const others = primary.slots.filter(
    (slot) =>
      slot.type === 'logical' &&
      !slot.temporary &&
      !only &&
      !fed.some(
        ({ view: { subscription } }) =>
          subscription.slotName === slot.name || subscription.oid === syncSlotOf(slot)?.subscription,
      ),
  );
  const copying = {
    code: 'copy-in-progress',
    message: 'It belongs to the copy of a table, which a promotion would cut off; wait until that is done.',
  };
  const unpaired = graph.links.filter(
    (link) => links.includes(link) && link.standing === 'contradicted' && link.publisher?.name === member,
  );
  return [
    ...subscriptions,
    ...unpaired.map(({ view, subscriber }): Survivor => ({
      ...{ kind: 'subscription', name: view.subscription.name, database: subscriber.name, end: 'publisher' },
      missing: [{ code: 'wrong-publisher', message: 'It is not fed by this primary; check says what shows that.' }],
    })),
    ...others.map((slot): Survivor => ({
      ...{ kind: 'slot', name: slot.name, database: member, end: 'publisher' },
      missing: syncSlotOf(slot) ? [copying] : [...common, ...slotPieces(slot, standby, undefined)],
    })),
  ];
}

/** Says of each subscription and slot whether it would survive the promotion of a standby of one of the members. */
export async function checkFailover(
  request: { members: readonly Member[]; standby: Endpoint; subscription?: string; only?: () => boolean },
  task: Task = {},
): Promise<Readiness> {
  const status = await readStatus(request, task);
  const standby = await readStandby(request.standby, task);
  const { systemIdentifier } = standby.snapshot.server;
  const own = status.graph.databases
    .filter(isReachable)
    .filter(
      ({ snapshot: { server } }) =>
        !server.inRecovery && systemIdentifier && server.systemIdentifier === systemIdentifier,
    );
  // A subscriber that began as a physical copy of its publisher may have kept the identifier, but is not streamed from.
  const feeds = ({ slots }: Snapshot): boolean =>
    slots.some(({ name, active }) => active && name === standby.settings.primary_slot_name);
  const [primary, ...rest] = own.some(({ snapshot }) => feeds(snapshot))
    ? own.filter(({ snapshot }) => feeds(snapshot))
    : own;
  if (!primary)
    throw new LensError(
      'input',
      `${standby.name} is not shown to be a standby of any of the databases that answer; name its primary too, as the publisher or the subscriber.`,
    );
  const rival = rest.find(({ snapshot }) => !isSameCluster(snapshot, primary.snapshot));
  if (rival)
    throw new LensError(
      'input',
      `${standby.name} could be a standby of ${primary.name} or of ${rival.name}; name only its primary.`,
    );
  standby.isBehind = standby.isReceiving && !(await reaches(request.standby, primary.snapshot.server.lsn, task));
  const addresses = resolveAddresses(primary.endpoint.conninfo).map(({ host, port }) => `${host} ${port}`);
  const subscribing = status.links.filter(({ view }) => isSameCluster(view.subscriber, primary.snapshot));
  const unseen =
    request.subscription === undefined
      ? primary.snapshot.neighbours.filter(
          (each) => !subscribing.some(({ view }) => view.subscriber.server.database === each.database),
        )
      : [];
  const survivors = [
    ...slotSurvivors(status, primary.name, primary.snapshot, standby, request.subscription !== undefined),
    ...status.graph.links
      .filter(
        (link) =>
          subscribing.includes(link) || (request.subscription === undefined && link.subscriber.name === primary.name),
      )
      .map(({ view, subscriber }): Survivor => ({
        ...{ kind: 'subscription', name: view.subscription.name, database: subscriber.name, end: 'subscriber' },
        missing: subscriberPieces(view.subscriber, addresses, standby, view.subscription),
      })),
    ...unseen.map(({ name, database }): Survivor => ({
      ...{ kind: 'subscription', name, database: `database ${database} beside ${primary.name}`, end: 'subscriber' },
      missing: [{ code: 'not-checked', message: 'Its database is not in view, so it was not checked; add that too.' }],
    })),
  ];
  if (request.subscription !== undefined && !survivors.length)
    throw new LensError(
      'input',
      `Subscription "${request.subscription}" is not seen to have an end on ${primary.name}; name its subscriber and its publisher, or leave the subscription out.`,
    );
  const { synchronizedStandbySlots: awaited, synchronousStandbyNames } = standby.snapshot.server;
  const absent = awaited.filter((name) => !standby.snapshot.slots.some((slot) => slot.name === name));
  const cautions = [
    ...status.graph.databases.flatMap(({ name, error }) =>
      error ? `${name} could not be read, so its subscriptions were not checked. ${error.message}` : [],
    ),
    absent.length > 0 &&
      `The standby's own synchronized_standby_slots lists ${listSome(absent)}, which it does not have. Change that when you promote it, or its failover slots send nothing.`,
    synchronousStandbyNames &&
      'The standby has synchronous_standby_names set too. Change that when you promote it, or its commits wait.',
  ].flatMap((caution) => caution || []);
  return { standby: standby.name, primary: primary.name, survivors, cautions };
}

export function describeReadiness({ standby, primary, survivors, cautions }: Readiness): string[] {
  const said = new Set<Piece>();
  const describePiece = (piece: Piece): string[] => {
    const { code, message, fix } = piece;
    if (said.has(piece)) return [`    ${code}: as above`];
    said.add(piece);
    return [`    ${code}: ${message}`, ...(fix ? [`        On the ${fix.on}: ${fix.statements.join('; ')};`] : [])];
  };
  const ends = new Set(survivors.filter(survives).map(({ end }) => end));
  return [
    `If ${standby} took over from ${primary}:`,
    ...survivors.flatMap((each) => [
      `${survives(each) ? 'survives' : 'would not survive'}: ${each.kind} ${each.name}, on ${each.database}`,
      ...each.missing.flatMap(describePiece),
    ]),
    ...(survivors.length ? [] : ['It has no logical slot and no subscription.']),
    ...cautions,
    ...(ends.has('publisher')
      ? ['After the promotion, repoint each subscription, and point the other consumers at the new primary.']
      : []),
    ...(ends.has('subscriber')
      ? ['Its subscriptions start by themselves after the promotion; keep the old subscriber from running beside it.']
      : []),
  ];
}
