package job

// MaxTasks is the most tasks in one step.
const MaxTasks = 10_000_000

// Array is a step's indexes, in rising order and without repeats.
type Array []Run

// Run is Count indexes, Stride apart, from First on.
type Run struct {
	First  int `msgpack:"first" json:"first"`
	Count  int `msgpack:"count" json:"count"`
	Stride int `msgpack:"stride" json:"stride"`
}

// Len counts the indexes.
func (a Array) Len() int {
	n := 0
	for _, r := range a {
		n += r.Count
	}
	return n
}

// Index returns the index of task number n. A single task has index 0.
func (a Array) Index(n int) int {
	for _, r := range a {
		if n < r.Count {
			return r.First + n*r.Stride
		}
		n -= r.Count
	}
	return 0
}

// Number returns the number of the task that has an index, if one has.
func (a Array) Number(index int) (int, bool) {
	n := 0
	for _, r := range a {
		if off := index - r.First; off >= 0 && off%r.Stride == 0 && off/r.Stride < r.Count {
			return n + off/r.Stride, true
		}
		n += r.Count
	}
	return 0, len(a) == 0 && index == 0
}
