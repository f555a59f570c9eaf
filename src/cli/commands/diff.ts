import { diffSchemas } from '../../engine/schema/diff';
import { hasProblems, reportDiff } from '../../engine/schema/report';
import { type CliCommand, linkOf } from '../command';
import { diffRequestOf, type ScopeOptions, scopeOptions } from '../options';

export const diff: CliCommand<ScopeOptions> = {
  name: 'diff',
  summary: 'list schema differences, worst first',
  several: 'subscribers',
  configure: scopeOptions,
  async run(options, task) {
    const result = await diffSchemas(linkOf(options), diffRequestOf(options), task);
    const { scope, differences, risks, ignored, notCompared } = result;
    return {
      problems: hasProblems(result),
      text: reportDiff(result),
      json: { scope, differences, risks, ignored, notCompared },
    };
  },
};
