package gridengine

import (
	"cmp"
	"context"
	"encoding/xml"
	"regexp"
	"slices"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/negotiation/work"
)

type reservations struct {
	XMLName xml.Name `xml:"qrstat"`
	All     []struct {
		ID   string   `xml:"id"`
		Name work.Tag `xml:"name"`
	} `xml:"ar_summary"`
}

var reservationID = regexp.MustCompile(`advance reservation (\d+) has been granted`)

// Reserve implements lrm.Reserver. The account must be in the user set "arusers". The cores lie on one host, because a
// job can use a reservation only through the parallel environment that made it.
func (d *Driver) Reserve(ctx context.Context, r lrm.Reservation) (string, error) {
	shape := command.ShapeOf(r)
	if err := cmp.Or(command.CheckReservation(r), command.CheckPlain(shape)); err != nil {
		return "", err
	}
	user, err := d.run.User(ctx)
	if err != nil {
		return "", err
	}
	made, err := ask[reservations](ctx, d, "qrstat", "-u", user)
	if err != nil {
		return "", err
	}
	for _, m := range made.All {
		if m.Name == r.Tag {
			return m.ID, nil
		}
	}
	args, err := d.place(ctx, shape, true)
	if err != nil {
		return "", err
	}
	if time.Until(r.Start) > time.Second {
		args = append(args, "-a", r.Start.UTC().Format(command.Stamp))
	}
	args = slices.Concat([]string{"-N", string(r.Tag), "-d", command.Clock(r.Length)}, args)
	return judge.Queue(ctx, d.utc, command.Call{Name: "qrsub", Args: args}, reservationID)
}

// Release implements lrm.Reserver.
func (d *Driver) Release(ctx context.Context, tag work.Tag) error { return d.remove(ctx, "qrdel", tag) }
