import { Option } from 'commander';
import { count } from '../../core/units';
import { renderPlan } from '../../engine/plan/render';
import { applyingDdl, planDdl } from '../../engine/schema/ddl';
import { diffSchemas } from '../../engine/schema/diff';
import type { Section } from '../../engine/schema/kind';
import { change } from '../change';
import { type CliCommand, linkOf, planJson } from '../command';
import { diffRequestOf, renameOption, type ScopeOptions, scopeOptions } from '../options';

interface Options extends ScopeOptions {
  section?: Section;
  drop?: boolean;
  apply?: boolean;
  rename?: string[];
}

export const ddl: CliCommand<Options> = {
  name: 'ddl',
  summary: 'print the SQL that brings the subscriber in line, in dependency order',
  changes: true,
  configure: (command) =>
    renameOption(scopeOptions(command))
      .addOption(new Option('--section <section>', 'only one of the two scripts').choices(['pre-data', 'post-data']))
      .option('--drop', 'include what destroys data or objects')
      .option('--apply', 'with --yes, run it on the subscriber'),
  async run(options, task) {
    const link = linkOf(options);
    const request = {
      ...diffRequestOf(options),
      section: options.section,
      drop: options.drop,
      renames: options.rename,
    };
    if (options.apply)
      return change(applyingDdl(link, request), options, task, {
        done: ({ plan }) => ({ text: [`Ran ${count(plan.steps.length, 'step')} on the subscriber.`, ...plan.notes] }),
      });
    const plan = planDdl(await diffSchemas(link, request, task), request);
    const script = renderPlan(plan);
    return { text: { script }, json: { ran: false, plan: planJson(plan), sql: script } };
  },
};
