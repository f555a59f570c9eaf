import { failAt } from './failAt';

// From outside, a signal would always come late.
const [args, step] = JSON.parse(process.argv[2]);
void failAt(args, step, 'a kill');
