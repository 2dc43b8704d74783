package pbs

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/negotiation/work"
)

var confirmed = regexp.MustCompile(`(?m)^(R\d+)\S* CONFIRMED`)

// Reserve implements lrm.Reserver, for Pro only. It returns the reservation's queue.
func (d *Driver) Reserve(ctx context.Context, r lrm.Reservation) (string, error) {
	shape := command.ShapeOf(r)
	if err := cmp.Or(command.CheckReservation(r), command.CheckPlain(shape)); err != nil {
		return "", err
	}
	if pro, err := d.isPro(ctx); !pro {
		return "", cmp.Or(err, command.Refuse("Torque leaves reservations to its scheduler, which Souk does not drive"))
	}
	made, err := d.reservations(ctx, r.Tag)
	if err != nil {
		return "", err
	}
	if len(made) > 0 {
		if strings.Contains(made[0].get["reserve_state"], "UNCONFIRMED") {
			return "", fmt.Errorf("PBS has not yet granted or refused reservation %s", made[0].name)
		}
		queue, _, _ := strings.Cut(made[0].name, ".")
		return queue, nil
	}
	args, err := d.selection(ctx, shape)
	if err != nil {
		return "", err
	}
	// PBS refuses a start that has passed by the time it is read. With a negative -I it drops a reservation that the
	// scheduler has not confirmed in that many seconds.
	start := command.StartOf(r, 30*time.Second).Format(command.Stamp)
	args = slices.Concat([]string{"-N", string(r.Tag), "-R", start, "-D", command.Clock(r.Length), "-I", "-25"}, args)
	out, err := d.run.With("TZ=UTC").Run(ctx, command.Call{Name: "pbs_rsub", Args: args})
	switch queue := command.Last(confirmed, out.Stdout); {
	case queue != "":
		return queue, nil
	case strings.Contains(out.Stdout, " DENIED"): // Even then it exits with 0.
		return "", command.Refuse("pbs_rsub: %s", command.Words(out.Stdout))
	}
	return "", judge.Explain(out, err)
}

// reservations returns this account's with the tag.
func (d *Driver) reservations(ctx context.Context, tag work.Tag) ([]record, error) {
	user, err := d.run.User(ctx)
	if err != nil {
		return nil, err
	}
	all, err := d.ask(ctx, "Resv ID:", "pbs_rstat", "-f")
	return slices.DeleteFunc(all, func(r record) bool {
		return r.get["Reserve_Name"] != string(tag) || !strings.HasPrefix(r.get["Reserve_Owner"], user+"@")
	}), err
}

// Release implements lrm.Reserver.
func (d *Driver) Release(ctx context.Context, tag work.Tag) error {
	if pro, err := d.isPro(ctx); !pro {
		return err
	}
	made, err := d.reservations(ctx, tag)
	for _, r := range made {
		_, failed := d.run.Ask(ctx, "pbs_rdel", r.name)
		err = cmp.Or(err, command.Unless(failed, "Unknown Reservation Id"))
	}
	return err
}
