import { hasCode, LensError } from '../core/error';
import { locationOf } from '../engine/connection/endpoint';
import { type CommonOptions, linkOf, type Outcome } from './command';

/** Runs a command for each subscriber in turn. One that fails is a problem, and does not hide the others. */
export async function forEachSubscriber(
  options: CommonOptions,
  run: (options: CommonOptions) => Promise<Outcome>,
): Promise<Outcome> {
  const all = (options.subscriber ?? []).map((text) => ({ ...options, subscriber: [text] }));
  const names = all.map((each) => locationOf(linkOf(each).subscriber));
  const results: (Outcome & { subscriber: string; failure?: LensError })[] = [];
  for (const [i, each] of all.entries()) {
    const outcome = await run(each).catch((failure: unknown) => {
      if (!(failure instanceof LensError) || hasCode(failure, 'cancelled')) throw failure;
      const { code, message }: LensError = failure;
      return { problems: true, text: [`not compared: ${message}`], json: { error: { code, message } }, failure };
    });
    results.push({ ...outcome, subscriber: names[i] ?? '' });
  }
  if (results[0]?.failure && results.every(({ failure }) => failure)) throw results[0].failure;
  return {
    problems: results.some(({ problems }) => problems),
    text: results.flatMap(({ subscriber, text }) => [
      `Subscriber ${subscriber}`,
      ...(Array.isArray(text) ? text : [text.script]).map((line) => `  ${line}`),
    ]),
    json: { subscribers: results.map(({ subscriber, json }) => ({ subscriber, ...json })) },
  };
}
