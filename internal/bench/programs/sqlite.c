// sqlite ROWS: fills, indexes and queries a table in memory, and prints the time.
#include <sqlite3.h>
#include <stdio.h>

#include "clock.h"

int main(int argc, char **argv) {
	sqlite3 *db;
	if (sqlite3_open(":memory:", &db) != SQLITE_OK) return 1;
	char *work = sqlite3_mprintf(
		"create table orders(id integer primary key, buyer text, price real);"
		"with recursive n(i) as (select 1 union all select i + 1 from n where i < %s)"
		"  insert into orders select i, 'buyer ' || (i * 7919 %% 1009), i %% 97 / 4.0 from n;"
		"create index by_buyer on orders(buyer, price);"
		"select buyer, sum(price) from orders group by buyer order by 2;"
		"update orders set price = price * 2 where buyer like '%%7';"
		"delete from orders where id %% 3 = 0;",
		argv[argc - 1]);
	double start = now();
	int status = sqlite3_exec(db, work, NULL, NULL, NULL);
	printf("ns=%f\n", now() - start);
	return status;
}
