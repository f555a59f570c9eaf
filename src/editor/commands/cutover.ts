import { describeEndpoint } from '../../engine/connection/endpoint';
import { Checklist, type Item, reportChecklist } from '../../engine/workflows/cutover/checklist';
import { checkCutover, type CutoverRequest, cuttingOver } from '../../engine/workflows/cutover/run';
import { askSource } from '../connections/form';
import { choose } from '../feedback';
import { askingPredicates } from '../questions';
import type { Command } from '../services';
import { marginSetting } from '../settings';

const TITLE = 'Cut Over';

const REMEDIES: Partial<Record<Item['id'], [label: string, command: string]>> = {
  schemas: ['Diff Schemas', 'diffSchemas'],
  rows: ['Repair Rows', 'repair'],
};

const askEnding = (): Promise<CutoverRequest> =>
  choose<CutoverRequest>(`${TITLE}: what becomes of the subscription`, [
    { label: 'Disable it', description: 'it can be enabled again, and the publisher keeps WAL for it', value: {} },
    { label: 'Drop it', description: 'with its slot', value: { drop: true } },
    {
      label: 'Reverse it',
      description: 'the old publisher follows the new one, as a way back',
      value: { reverse: true },
    },
  ]);

export const cutoverCommands: Record<string, Command> = {
  async cutOver(services, target) {
    const { targets, plans, feedback, documents, profiles } = services;
    const watched = await targets.subscription(TITLE, target);
    const link = await targets.linkOf(watched);
    const { connection, subscription } = link;
    const switched = watched.view.subscription.journal.cutover;
    // Every question comes before the checklist, so that none is left for when the application is down.
    const ending = switched ? { drop: true, reverse: switched.reverse } : await askEnding();
    const request: CutoverRequest = {
      ...ending,
      source: ending.reverse ? await askSource(TITLE, link.subscriber, link.publisher.name ?? '') : undefined,
      ignored: profiles.get(connection).ignoredDifferences,
      margin: marginSetting(),
    };

    const path = ['cutover', connection, `${subscription} cutover.report`];
    const heading = `-- Cut over from ${link.publisher.name} to ${connection}. The list is checked until the writes have stopped.`;
    const checklist = new Checklist(
      request,
      (items) => void documents.put(path, [heading, '', ...reportChecklist(items)]),
    );
    const prepared = await plans.prepare(cuttingOver(link, request, checklist), 'Planning the cutover');
    if (!switched) {
      await documents.show(path, [heading]);
      await askingPredicates(services, TITLE, (predicates, task) =>
        checkCutover(link, { ...Object.assign(request, { predicates }), waitSeconds: Infinity }, checklist, task),
      );
    }
    if (!switched && !checklist.isReady) {
      const remedies = checklist.items.flatMap(({ id, state }) =>
        state === 'failed' && REMEDIES[id] ? [REMEDIES[id]] : [],
      );
      const actions = [...remedies, ['Check Again', 'cutOver']].map(([label, command]) => [
        label,
        [command, { connection, subscription }],
      ]);
      return feedback.tell('Not ready to cut over; the checklist says why.', {
        warn: true,
        actions: Object.fromEntries(actions) as Record<string, [string, unknown]>,
      });
    }
    await plans.propose({
      prepared,
      title: `Cut over from ${link.publisher.name} to ${connection}`,
      summary: prepared.plan.notes,
      async report({ plan: { done } }) {
        const address = `The new address: ${describeEndpoint(link.subscriber)}.`;
        await documents.show(path, [done, address, '', ...reportChecklist(checklist.items)]);
        feedback.tell(done);
      },
    });
  },
};
