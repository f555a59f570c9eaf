// Installs the programs that tests need besides PostgreSQL. A test that needs what could not be had says so itself.
import { findChromium, findCodeServer } from '../../scripts/tools/editor';
import { findPgBouncer } from '../../scripts/tools/postgres';

for (const find of [findCodeServer, findChromium, findPgBouncer]) {
  try {
    find();
  } catch (error) {
    console.error(error.message);
  }
}
