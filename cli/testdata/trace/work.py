import json, re, sys, threading

def words(n):
    yield from ("w%d" % (i * i % 97) for i in range(n))

results = {}

def work(n):
    counts = {}
    for word in words(n):
        try:
            counts[word] += 1
        except KeyError:
            counts[word] = 1
    results[n] = re.sub(r"\d+", lambda m: hex(int(m[0])), json.dumps(sorted(counts.items())[:4]))

threads = [threading.Thread(target=work, args=(n,)) for n in (2000, 3000)]
for t in threads:
    t.start()
for t in threads:
    t.join()
print(sorted(results.items()), 3**200 % 1000003)
sys.exit(3)
