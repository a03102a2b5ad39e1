create table t(id integer primary key, name text, score real);
with recursive n(i) as (select 1 union all select i + 1 from n where i < 3000)
insert into t select i, printf('name%05d', i * 7919 % 3001), i * 0.37 from n;
create index by_name on t(name);
update t set score = score * 2 where name like '%7';
delete from t where id % 11 = 0;
select substr(name, 1, 7), count(*), round(avg(score), 2) from t group by 1 order by 2 desc, 1 limit 5;
select json_group_array(r) from (select rank() over (order by score desc) r from t where id < 9);
select count(*) from t a join t b on a.name = b.name;
pragma integrity_check;
