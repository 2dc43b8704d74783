package mesh

import (
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

func TestOnlyAdminsInviteAndRevoke(t *testing.T) {
	t.Parallel()
	founder := start(t, "founder", anyPort)
	admin := founder.add("admin", anyPort, Admin)
	plain := admin.add("plain", anyPort, Ordinary)
	_, err := plain.Invite(Ordinary, time.Hour)
	refused(t, err, "plain may not invite")
	refused(t, plain.Revoke("admin"), "plain may not revoke")
	refused(t, admin.Revoke("founder"), "cannot be revoked")
	converse(t, founder, admin, plain)

	must(t, admin.Revoke("plain"))
	founder.awaitState("plain", "absent")
	plain.awaitExpulsion()
	if revoked := founder.Revoked(); len(revoked) != 1 || revoked[0].Name != "plain" || len(plain.Members()) != 1 {
		t.Fatalf("the founder lists %v as revoked, and the revoked site lists %v", revoked, plain.Members())
	}
}

func TestAnInvitationAdmitsOneOfManyAtOnce(t *testing.T) {
	t.Parallel()
	a := start(t, "a", anyPort)
	token := a.token(Ordinary)
	refused(t, a.Join(t.Context(), token), "this site issued")
	var joins sync.WaitGroup
	for _, name := range []string{"b", "c", "d", "e"} {
		n := start(t, name, noPort)
		joins.Go(func() {
			if err := n.Join(t.Context(), token); err != nil && !strings.Contains(err.Error(), "already used") {
				t.Error(err)
			}
		})
	}
	joins.Wait()
	if got := a.Members(); len(got) != 2 {
		t.Fatalf("the members are %v", got)
	}
}

func TestRevokingCutsOpenStreams(t *testing.T) {
	t.Parallel()
	hub := start(t, "hub", anyPort)
	a, b := hub.add("a", noPort, Ordinary), hub.add("b", noPort, Ordinary)
	a.Handle(fileProtocol, endless)
	stream := value(b.Dial(t.Context(), "a", fileProtocol))
	must(t, stream.SetDeadline(time.Now().Add(patience)))
	value(stream.Read(make([]byte, 1)))
	b.host.RemoveStreamHandler(greetProtocol) // b does not want to hear of it
	must(t, hub.Revoke("b"))
	if _, err := io.Copy(io.Discard, stream); !isReset(err) {
		t.Fatalf("the stream ended with %v, want a reset", err)
	}
	a.awaitState("b", "absent")
	converse(t, hub, a)
}

func TestRevocationReachesASiteThatWasOff(t *testing.T) {
	t.Parallel()
	founder := start(t, "founder", anyPort)
	away, carrier, out := founder.add("away", anyPort, Ordinary), founder.add("carrier", noPort, Ordinary), founder.add("out", noPort, Ordinary)
	carrier.awaitAddress(away)
	out.awaitAddress(away)
	converse(t, away, carrier, out)
	restartAway, restartOut := away.stop(), out.stop()
	must(t, founder.Revoke("out"))
	carrier.awaitState("out", "absent")
	founder.stop()

	away = restartAway()
	away.awaitState("out", "absent")
	away = away.stop()()
	out = restartOut()
	out.awaitExpulsion()
	out.getsNothing(away, carrier)
}

func TestARevokedAdminCannotLetAnyoneIn(t *testing.T) {
	t.Parallel()
	founder := start(t, "founder", anyPort)
	admin := founder.add("admin", anyPort, Admin)
	early := admin.add("early", noPort, Ordinary)
	converse(t, founder, early)
	restartAdmin, restartEarly := admin.stop(), early.stop()
	must(t, founder.Revoke("admin"))
	restartFounder := founder.stop()

	late := restartAdmin().add("late", noPort, Ordinary)
	founder = restartFounder()
	late.awaitExpulsion()
	late.getsNothing(founder, restartEarly())
}

func TestATakenNameIsRefusedAndTheInvitationKept(t *testing.T) {
	t.Parallel()
	a := start(t, "a", anyPort)
	a.add("b", noPort, Ordinary)
	token := a.token(Ordinary)
	twin := start(t, "b", noPort)
	refused(t, twin.Join(t.Context(), token), `already has a site named "b"`)
	must(t, a.Revoke("b"))
	must(t, twin.Join(t.Context(), token))
	converse(t, a, twin)
}

func TestANameGivenTwiceInAPartitionGoesToTheSeniorSite(t *testing.T) {
	t.Parallel()
	founder := start(t, "founder", anyPort)
	admin := founder.add("admin", anyPort, Admin)
	restartFounder := founder.stop()
	junior := admin.add("x", noPort, Ordinary)
	restartAdmin, restartJunior := admin.stop(), junior.stop()
	founder = restartFounder()
	senior := founder.add("x", noPort, Ordinary)

	admin, junior = restartAdmin(), restartJunior()
	junior.awaitExpulsion()
	converse(t, founder, admin, senior)
	if !slices.ContainsFunc(admin.Members(), func(m Member) bool { return m.ID == senior.Self().ID }) {
		t.Fatalf("the admin has %v", admin.Members())
	}
}

func TestAMemberStaysInItsGrid(t *testing.T) {
	t.Parallel()
	b := start(t, "a", anyPort).add("b", noPort, Ordinary)
	refused(t, b.Join(t.Context(), start(t, "other", anyPort).token(Ordinary)), "already belongs to another grid")
	_, err := start(t, "alone", noPort).Invite(Ordinary, time.Hour)
	refused(t, err, "no site of this grid has a port")
}
