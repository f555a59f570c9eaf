// Installs the programs that tests need besides PostgreSQL. A test that needs what could not be had says so itself.
import { findChromium, findCodeServer } from '../../scripts/tools/editor';
import { findPgBouncer } from '../../scripts/tools/postgres';
import { findPromtool } from './promtool';

for (const find of [findCodeServer, findChromium, findPgBouncer, findPromtool]) {
  try {
    find();
  } catch (error) {
    console.error(error.message);
  }
}
