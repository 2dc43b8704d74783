package oar

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
)

// inner is the type of a job that runs in a container.
func inner(container string) string { return "inner=" + container }

// Reserve implements lrm.Reserver. A reservation is a container job at a fixed time.
func (d *Driver) Reserve(ctx context.Context, r lrm.Reservation) (string, error) {
	if err := command.CheckReservation(r); err != nil {
		return "", err
	}
	args, err := d.options(ctx, command.ShapeOf(r))
	if err != nil {
		return "", err
	}
	live, err := d.own(ctx)
	if err != nil {
		return "", err
	}
	for _, j := range live {
		switch {
		case work.Tag(j.Name) != r.Tag || j.State == "toError":
		case j.Reservation == "Scheduled":
			return string(j.ID), nil
		default:
			return "", fmt.Errorf("OAR has not yet granted or refused reservation %s", j.ID)
		}
	}
	// OAR counts the length from the start, even if that has passed.
	start := command.StartOf(r, 0).Format(time.DateTime)
	args = slices.Concat(d.args, args, []string{"-n", string(r.Tag), "-d", "/", "-t", "container", "-r", start})
	id, err := judge.Queue(ctx, d.run.With("TZ=UTC"), command.Call{Name: "oarsub", Args: args}, jobID)
	return id, command.TakenIf(err, "--> KO")
}

// Reservations implements lrm.ReservationLister. Those that have begun are running jobs, and are left out.
func (d *Driver) Reservations(ctx context.Context) (all []negotiation.Reservation, err error) {
	jobs, err := d.jobs(ctx, "--sql", "reservation = 'Scheduled' AND state = 'Waiting'")
	for _, j := range jobs {
		start := j.StartTime.Time()
		all = append(all, negotiation.Reservation{
			Name: cmp.Or(string(j.Name), string(j.ID)), Start: start, End: start.Add(time.Duration(j.Walltime.Int()) * time.Second),
			CPUs: command.Number(command.Last(estimate, j.Message)),
		})
	}
	return all, err
}

// Release implements lrm.Reserver.
func (d *Driver) Release(ctx context.Context, tag work.Tag) error { return d.Cancel(ctx, tag) }
