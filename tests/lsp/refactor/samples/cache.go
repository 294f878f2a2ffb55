package cache

import (
	"sort"
	"time"
)

type Entry struct {
	Key     string
	Value   []byte
	Expires time.Time
}

type Cache struct {
	entries map[string]Entry
	limit   int
}

// Put stores a value, and evicts the entries that expire first if the cache is full.
func (c *Cache) Put(key string, value []byte, life time.Duration) {
	entry := Entry{Key: key, Value: value, Expires: time.Now().Add(life)}
	c.entries[key] = entry
	evict(c.entries, c.limit)
}

func evict(entries map[string]Entry, limit int) {
	keys := make([]string, 0, len(entries))
	for key := range entries {
		keys = append(keys, key)
	}
	sort.Slice(keys, func(a, b int) bool { return entries[keys[a]].Expires.After(entries[keys[b]].Expires) })
	for _, key := range keys[min(limit, len(keys)):] {
		delete(entries, key)
	}
	recordSize(len(entries))
}
