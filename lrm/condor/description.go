package condor

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/negotiation/work"
)

// description returns the submit file. Only names that have been checked go into it.
func description(r lrm.Request) (string, error) {
	s := r.Shape
	if err := check(r); err != nil {
		return "", err
	}
	requirements, err := requirements(s)
	if err != nil {
		return "", err
	}
	var b strings.Builder
	set := func(key, value string) { fmt.Fprintf(&b, "%s = %s\n", key, value) }
	set("universe", "vanilla")
	set("batch_name", string(r.Tag))
	set("executable", "/bin/sh")
	set("arguments", command.ScriptFile)
	set("transfer_executable", "false")
	set("should_transfer_files", "no")
	set("notification", "never")
	set("requirements", requirements)
	set("request_cpus", strconv.Itoa(s.Size.CPUs))
	if s.Size.MemMB > 0 {
		set("request_memory", strconv.Itoa(s.Size.MemMB))
	}
	if s.Size.GPUs > 0 {
		set("request_gpus", strconv.Itoa(s.Size.GPUs))
	}
	if s.Size.GPUs > 0 && s.GPUType != "" {
		// The type is a word of the device's name. The pattern has no backslash, which HTCondor's two syntaxes read differently.
		word := strings.NewReplacer(".", "[.]", "+", "[+]").Replace(s.GPUType)
		set("require_gpus", `regexp("(^|[^a-z0-9])`+word+`([^a-z0-9]|$)", DeviceName, "i")`)
	}
	if s.Place.Account != "" {
		set("accounting_group", s.Place.Account)
	}
	// HTCondor would run an evicted job again, and has no time limit of its own.
	remove := "JobStatus == 1 && NumJobStarts > 0"
	if s.Time > 0 {
		set("+MaxRuntime", strconv.FormatInt(int64(command.Ceil(s.Time, time.Second)), 10))
		remove += " || JobStatus == 2 && time() - (JobCurrentStartExecutingDate ?: time()) > MaxRuntime"
	}
	set("periodic_remove", remove)
	return b.String() + "queue\n", nil
}

func check(r lrm.Request) error {
	switch s := r.Shape; {
	case s.Nodes > 1:
		return command.Refuse("an allocation in HTCondor lies on one machine, not %d", s.Nodes)
	case s.Exclusive:
		return command.Refuse("HTCondor has no way to ask for a whole machine; ask for all its cores")
	case r.Reservation != "":
		return command.Refuse("HTCondor has no reservations")
	case s.Place.Partition != "" && s.Place.Partition != pool:
		return command.Refuse("HTCondor has no partition %q, only %s", s.Place.Partition, pool)
	}
	return command.CheckPlain(r.Shape)
}

var literal = regexp.MustCompile(`^(\d+(\.\d+)?|(?i:true|false))$`)

func requirements(s work.Shape) (string, error) {
	features, err := command.Features(s.Place.Constraint, func(name string) bool {
		// HTCondor leaves out its own condition on any attribute that the requirements name.
		return slices.Contains([]string{"filesystemdomain", "cpus", "memory", "gpus", "disk"}, strings.ToLower(name))
	})
	terms := []string{"NumJobStarts == 0"}
	for _, f := range features {
		value := cmp.Or(f.Value, "true")
		if !literal.MatchString(value) {
			value = strconv.Quote(value)
		}
		terms = append(terms, "TARGET."+f.Name+" == "+value)
	}
	return strings.Join(terms, " && "), err
}
