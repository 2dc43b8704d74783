package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/souk/souk/lrm/login"
	"github.com/souk/souk/negotiation/partner"
	"github.com/souk/souk/node/config"
	"github.com/souk/souk/node/home"
)

func usersOf(c config.Config) map[string]partner.User {
	users := map[string]partner.User{}
	for name, u := range c.Users {
		users[name] = partner.User(u)
	}
	return users
}

// listen opens the node's sockets, and returns the names of the other accounts that may call, by their ids.
func (n *node) listen(ctx context.Context, hold *home.Hold) (sockets []net.Listener, callers map[int]string, err error) {
	own, err := hold.Listen()
	if err != nil {
		return nil, nil, err
	}
	callers = map[int]string{}
	for name, u := range n.settings.Users {
		if n.fleet != nil {
			if err := n.fleet.Check(ctx, u.RunAs); err != nil {
				return nil, nil, fmt.Errorf("the user %s in %s: %w", name, config.FileName, err)
			}
		}
		// A name with no account here is that of a user of the owner's other sites.
		if entry, found := login.Passwd(name); found {
			uid, _ := strconv.Atoi(entry[2])
			callers[uid] = name
		}
	}
	if n.settings.SharedHome == "" {
		return []net.Listener{own}, callers, nil
	}
	shared, err := hold.Share(n.settings.SharedHome, func(uid int) bool { return callers[uid] != "" })
	return []net.Listener{own, shared}, callers, err
}

// checkAccount refuses an account that a partner's jobs could not safely run as. A site that runs nothing needs none.
func (n *node) checkAccount(ctx context.Context, account string) error {
	switch {
	case n.batch.private:
		return errors.New("this machine runs only its own jobs; start it with --lrm local to take others', or with --lrm none to resell")
	case n.fleet == nil && account != "root":
		return nil
	case n.fleet == nil:
		return errors.New("a partner's jobs may not run as root; make an account for this partner alone")
	case account == "":
		return errors.New("name the account that runs this partner's jobs, with --run-as; it must be for this partner alone")
	}
	return n.fleet.Check(ctx, account)
}
