import { unique } from '../../../../core/collections';
import { hasCode } from '../../../../core/error';
import { listSome } from '../../../../core/names';
import { diffOfLink } from '../../../schema/diff';
import type { Outcome } from '../items';
import { materializedViews, objects, statistics } from './derived';
import { largeObjects } from './largeObjects';
import { privileges } from './privileges';
import { roles } from './roles';
import { unpublishedRows } from './rows';
import { locale, settings } from './settings';
import type { Findings, Survey } from './topic';

// What a whole database has besides its published rows, in the order in which it can be brought.
const TOPICS = {
  locale,
  objects,
  roles,
  privileges,
  settings,
  'unpublished-rows': unpublishedRows,
  'large-objects': largeObjects,
  'materialized-views': materializedViews,
  statistics,
};

export type TopicId = keyof typeof TOPICS;
export type Rest = Map<TopicId, Findings>;

function unseen(error: unknown): Findings {
  if (!hasCode(error, 'privilege', 'locked', 'server')) throw error;
  return { gaps: [{ what: 'what could not be looked at', manual: error.message.replace(/\.$/, '') }] };
}

export async function surveyRest(given: Omit<Survey, 'diff'>): Promise<Rest> {
  const { sessions, view, ignored } = given;
  const diffing = diffOfLink(sessions, view, { all: true, privileges: true, ignored });
  await diffing.catch(unseen);
  const isIgnored = (id: string | undefined): boolean => ignored.some((each) => each.id === id);
  const rest: Rest = new Map();
  for (const id of Object.keys(TOPICS) as TopicId[]) {
    const found = isIgnored(id)
      ? { gaps: [] }
      : await diffing.then((diff) => TOPICS[id]({ ...given, diff })).catch(unseen);
    rest.set(id, { ...found, gaps: found.gaps.filter((gap) => !isIgnored(gap.id)) });
  }
  return rest;
}

export function judgeTopic(id: TopicId, findings: Findings, brings: boolean): Outcome {
  const outcome = judgeGaps(id, findings, brings);
  return { ...outcome, detail: [outcome.detail, findings.remark].filter(Boolean).join(' ') };
}

function judgeGaps(id: TopicId, { gaps, fine }: Findings, brings: boolean): Outcome {
  const open = gaps.filter(({ manual }) => !brings || manual);
  const names = (some: typeof gaps): string =>
    listSome(
      some.map(({ what }) => what),
      10,
    );
  if (!gaps.length)
    return fine === undefined ? { state: 'left behind', detail: 'It is ignored.' } : { state: 'ok', detail: fine };
  if (!open.length) return { state: 'ok', detail: `The cutover brings ${names(gaps)}.` };
  const manual = unique(open.map((gap) => gap.manual)).map(
    (advice) => `${names(open.filter((gap) => gap.manual === advice))}${advice ? `: ${advice}` : ''}`,
  );
  return {
    state: brings ? 'failed' : 'left behind',
    detail: `The subscriber lacks ${manual.join('. It lacks ')}.${brings ? ` To go on without, ignore "${(open.length === 1 && open[0]?.id) || id}".` : ''}`,
    mend: open.flatMap(({ sql = [], command }) => command ?? sql.map((statement) => `${statement};`)),
  };
}
