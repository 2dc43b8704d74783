package agent

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"time"

	"github.com/souk/souk/market/span"
)

// holdGPUs returns the GPUs that a task is to use. With no batch system, the agents of several accounts have the same
// ones, so it waits for some that no other task of the site holds.
func (t *task) holdGPUs() (gpus span.Set, release func(), err error) {
	if t.gpus.Empty() || !t.setup.Local || t.site.own || runtime.GOOS != "linux" {
		return t.gpus, func() {}, nil
	}
	for {
		if gpus, release = t.site.lockGPUs(t.gpus); gpus.Len() == t.gpus.Len() {
			return gpus, release, nil
		}
		// Two tasks that each kept a part would wait for ever.
		release()
		if err := t.wanted(); err != nil {
			return nil, func() {}, err
		}
		time.Sleep(rand.N(200 * time.Millisecond))
	}
}

// lockGPUs takes the granted GPUs, or as many others as are free. A lock is a socket's abstract name, which all
// accounts share, needs no file and ends with its process.
func (s *site) lockGPUs(granted span.Set) (gpus span.Set, release func()) {
	var locks []net.PacketConn
	for _, i := range slices.AppendSeq(slices.Collect(granted.All()), span.Range(0, len(s.gpus)).Minus(granted).All()) {
		if gpus.Len() == granted.Len() {
			break
		}
		lock, err := net.ListenPacket("unixgram", fmt.Sprintf("@souk-gpu-%x", sha256.Sum256([]byte(s.name+"/"+s.gpus[i]))))
		if err == nil {
			locks, gpus = append(locks, lock), gpus.Union(span.Of(i))
		}
	}
	return gpus, func() {
		for _, lock := range locks {
			_ = lock.Close()
		}
	}
}
