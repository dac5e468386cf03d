// Run in a process of its own: opens or creates the store, reads every entry and makes one commit.
// Damage that would crash Pi crashes this process instead.
import { openDatabase } from "./lmdb.ts";

const database = openDatabase(process.argv[2] as string);
let entries = 0;
for (const _entry of database.getRange()) entries++;
database.transactionSync(() => {
  database.putSync(["probed"], entries);
});
await database.close();
