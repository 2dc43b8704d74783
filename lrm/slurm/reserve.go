package slurm

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
)

// Reserve implements lrm.Reserver. Slurm lets only its operators make reservations. The reservation is for this
// account's jobs, whatever their Slurm account and QOS.
func (d *Driver) Reserve(ctx context.Context, r lrm.Reservation) (string, error) {
	if err := command.CheckReservation(r); err != nil {
		return "", err
	}
	if found, err := d.reserved(ctx, r.Tag); err != nil {
		return "", err
	} else if found {
		return string(r.Tag), nil
	}
	if r.Spread {
		return d.create(ctx, r)
	}
	id, err := d.create(ctx, r, "NodeCnt=1")
	if err != nil {
		return "", err
	}
	// Slurm 22.05 also keeps the cores that it tried on hosts with too few, unless it is told the host.
	out, _ := d.show(ctx, string(r.Tag))
	if m := reservationLine.FindStringSubmatch(out); m != nil && command.Number(m[5]) > r.CPUs {
		if err := d.Release(ctx, r.Tag); err != nil {
			return "", err
		}
		return d.create(ctx, r, "Nodes="+m[4])
	}
	return id, nil
}

func (d *Driver) create(ctx context.Context, r lrm.Reservation, hosts ...string) (string, error) {
	user, err := d.run.User(ctx)
	if err != nil {
		return "", err
	}
	start := "now"
	if time.Until(r.Start) > time.Second {
		start = r.Start.UTC().Format("2006-01-02T15:04:05")
	}
	args := []string{
		"create", "reservation", "ReservationName=" + string(r.Tag), "Users=" + user, "StartTime=" + start,
		fmt.Sprintf("Duration=%d", minutes(r.Length)), fmt.Sprintf("TRES=cpu=%d", r.CPUs),
	}
	args = append(args, hosts...)
	if r.Place.Partition != "" {
		args = append(args, "PartitionName="+r.Place.Partition)
	}
	if r.Place.Constraint != "" {
		args = append(args, "Features="+r.Place.Constraint)
	}
	out, err := d.run.With("TZ=UTC").Run(ctx, command.Call{Name: "scontrol", Args: args})
	switch {
	case command.Unless(err, "Duplicate reservation name") == nil:
		return string(r.Tag), nil
	case command.Said(err, "Invalid user id", "Access/permission denied"):
		return "", command.Refuse("Slurm lets only its operators make reservations, and %s is not one (%v)", user, err)
	}
	return "", command.TakenIf(judge.Explain(out, err), "nodes are busy", "node configuration is not available", "overlaps")
}

var reservationLine = regexp.MustCompile(`(?m)^ReservationName=(.+?) StartTime=(\d+) EndTime=(\d+) .*? Nodes=(\S*) .*?CoreCnt=(\d+) .*? TRES=(?:cpu=(\d+))?`)

func (d *Driver) show(ctx context.Context, names ...string) (string, error) {
	return d.run.With("SLURM_TIME_FORMAT=%s").Ask(ctx, "scontrol", append([]string{"--oneliner", "show", "reservation"}, names...)...)
}

// Reservations implements lrm.ReservationLister.
func (d *Driver) Reservations(ctx context.Context) (all []negotiation.Reservation, err error) {
	out, err := d.show(ctx)
	for _, m := range reservationLine.FindAllStringSubmatch(out, -1) {
		cores := max(command.Number(m[5]), command.Number(m[6]))
		all = append(all, negotiation.Reservation{Name: m[1], Start: command.Value(m[2]).Time(), End: command.Value(m[3]).Time(), CPUs: cores})
	}
	return all, err
}

func (d *Driver) reserved(ctx context.Context, tag work.Tag) (bool, error) {
	out, err := d.show(ctx, string(tag))
	return err == nil && strings.Contains(out, "ReservationName="), command.Unless(err, string(tag)+" not found")
}

// Release implements lrm.Reserver.
func (d *Driver) Release(ctx context.Context, tag work.Tag) error {
	if err := d.cancel(ctx, "--reservation=", tag); err != nil {
		return err
	}
	if found, err := d.reserved(ctx, tag); !found {
		return err
	}
	// Slurm keeps a reservation while a job is in it, and cancelled jobs take a moment to leave.
	for tries := 1; ; tries++ {
		_, err := d.run.Ask(ctx, "scontrol", "delete", "ReservationName="+string(tag))
		if tries == 10 || !command.Said(err, "is in use") {
			return command.Unless(err, "reservation is invalid")
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(time.Second):
		}
	}
}
