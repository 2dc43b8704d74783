package workflow

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
)

// readResources reads what a JSDL job asks for. A "resource" there is a machine, and amounts are in bytes and seconds.
func (j *jsdl) readResources(resources, program *element) error {
	for _, system := range resources.all("FileSystem") {
		if mount := system.first("MountPoint"); mount != nil {
			system.used, j.mounts[system.attribute("name")] = true, mount.value()
		}
	}
	if e := resources.first("ExclusiveExecution"); e != nil {
		j.set(e, "exclusive", cmp.Or(map[string]string{"0": "false", "1": "true"}[e.value()], e.value()))
	}
	var machines, cores, allCores, memory, allMemory, memoryLimit, wallTime amount
	if err := cmp.Or(
		machines.readRange(resources.first("TotalResourceCount")),
		cores.readRange(resources.first("IndividualCPUCount")),
		allCores.readRange(resources.first("TotalCPUCount")),
		memory.readRange(resources.first("IndividualPhysicalMemory")),
		allMemory.readRange(resources.first("TotalPhysicalMemory")),
		memoryLimit.read(program.first("MemoryLimit")),
		wallTime.read(program.first("WallTimeLimit")),
	); err != nil {
		return err
	}
	if machines.n == 0 && cores.n > 0 {
		machines = allCores.over(cores)
	}
	if machines.n > 1 {
		j.setAmount(machines, "nodes", "")
	}
	j.setAmount(larger(cores, allCores.over(machines)), "cpus", "")
	j.setAmount(larger(larger(memory, allMemory.over(machines)), memoryLimit), "mem", "b")
	j.setAmount(wallTime, "time", "s")
	return nil
}

func (j *jsdl) setAmount(a amount, name, unit string) {
	if a.n > 0 {
		j.set(a.from, name, strconv.FormatFloat(a.n, 'f', 0, 64)+unit)
	}
}

// amount is a whole number, or zero if none was given.
type amount struct {
	n    float64
	from *element
}

func (a amount) over(b amount) amount { return amount{math.Ceil(a.n / max(b.n, 1)), a.from} }

func larger(a, b amount) amount {
	if b.n > a.n {
		return b
	}
	return a
}

func (a *amount) read(e *element) error {
	if e == nil {
		return nil
	}
	n, err := strconv.ParseFloat(e.value(), 64)
	if inRange := n >= 0 && n <= 1<<62; err != nil || !inRange {
		return e.wrap(fmt.Errorf("%.80q is not an amount; write a number from 0 up, with no unit", e.value()))
	}
	*a = amount{math.Ceil(n), e}
	return nil
}

// readRange takes the least amount that a range allows or, if it has only an upper bound, the most.
func (a *amount) readRange(e *element) error {
	if e == nil {
		return nil
	}
	lower, upper := slices.Concat(e.use("Exact"), e.use("LowerBoundedRange")), e.use("UpperBoundedRange")
	for _, r := range e.use("Range") {
		lower, upper = append(lower, r.use("LowerBound")...), append(upper, r.use("UpperBound")...)
	}
	inward := 1.0
	if len(lower) == 0 {
		lower, inward = upper, -1
	}
	if len(lower) == 0 {
		return a.read(e)
	}
	least := math.Inf(1)
	for _, bound := range lower {
		if err := a.read(bound); err != nil {
			return err
		}
		if exclusive := bound.attribute("exclusiveBound"); exclusive == "true" || exclusive == "1" {
			a.n += inward
		}
		least = min(least, a.n)
	}
	*a = amount{least, e}
	return nil
}
