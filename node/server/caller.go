package server

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"

	"github.com/souk/souk/negotiation/buyer"
	"github.com/souk/souk/node/engine"
	"github.com/souk/souk/node/home"
	"github.com/souk/souk/store/blob"
)

type userKey struct{}

// identify notes which account is at the other end of a connection.
func (s *Server) identify(ctx context.Context, conn net.Conn) context.Context {
	uid := home.Caller(conn)
	name, known := s.Users[uid]
	if uid == os.Geteuid() {
		name = ""
	} else if !known {
		// The sockets admit no such caller. If one did, it would own nothing and no site would run its jobs.
		name = fmt.Sprintf("#%d", uid)
	}
	return context.WithValue(ctx, userKey{}, name)
}

// user is the caller's account, or empty for the node's own, which is the operator's.
func user(r *http.Request) string { return r.Context().Value(userKey{}).(string) }

// uploads remembers lately sent files that no job names yet.
type uploads struct {
	mu   sync.Mutex
	sums map[string]map[blob.Sum]bool
}

func (u *uploads) add(user string, sum blob.Sum) {
	const most = 200_000
	if user == "" {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.sums == nil {
		u.sums = map[string]map[blob.Sum]bool{}
	}
	if u.sums[user] == nil || len(u.sums[user]) >= most {
		u.sums[user] = map[blob.Sum]bool{}
	}
	u.sums[user][sum] = true
}

func (u *uploads) has(user string, sum blob.Sum) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.sums[user][sum]
}

// theirs reports whether the caller may have a file. Knowing its sum is not enough.
func (s *Server) theirs(r *http.Request, sum blob.Sum) (owns bool, err error) {
	if user(r) == "" || s.sent.has(user(r), sum) {
		return true, nil
	}
	err = s.Engine.Do(r.Context(), func(t engine.Turn) (err error) {
		owns, err = buyer.Owns(t.Records, user(r), sum)
		return err
	})
	return owns, err
}
