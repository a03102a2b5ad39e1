package patch

// coherent is set where instruction caches follow stores by themselves.
const coherent = true

func flushCaches(_, _ uint64) {}
