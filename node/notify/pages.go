package notify

import (
	"context"
	"errors"
	"html/template"
	"net/http"
	"sync"

	"github.com/souk/souk/node/api"
)

// PagesPath is where Pages must be mounted. A token follows it.
const PagesPath = "/answer/"

// Node is a node's server, or a client of it.
type Node interface {
	Question(ctx context.Context, token string) (api.Question, error)
	Answer(ctx context.Context, token string, answer api.Answer) (api.Question, error)
}

// page is what one of them says. Only one with a Question has buttons.
type page struct {
	Title, Text string
	Question    *api.Question
}

var layout = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Parse(`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{.Title}}</title>
<style>
:root { color-scheme: light dark }
body { font: 1.05rem/1.5 system-ui, sans-serif; max-width: 32rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.3rem }
p { white-space: pre-line; overflow-wrap: anywhere }
form { display: flex; gap: 1rem; margin: 1.5rem 0 }
button { flex: 1; padding: .8rem; font: inherit; border: 1px solid gray; border-radius: .5rem }
button[value=accept] { background: #17663a; border-color: #17663a; color: white }
</style>
<h1>{{.Title}}</h1>
<p>{{.Text}}</p>
{{with .Question}}<form method="post">
<button name="answer" value="accept">Accept</button>
<button name="answer" value="deny">Deny</button>
</form>
<small>This link works once, until {{.Expires.Local.Format "` + dateLayout + `"}}.</small>{{end}}
`))
})

// Pages serves the links in notices. The token is the only credential, and opens nothing else. Only a button changes
// anything, because mail scanners and chat services open links unasked.
func Pages(node Node) http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("GET "+PagesPath+"{token}", func(w http.ResponseWriter, r *http.Request) {
		q, err := node.Question(r.Context(), r.PathValue("token"))
		show(w, page{"Advice for job " + q.Job, q.Text, &q}, err)
	})
	routes.HandleFunc("POST "+PagesPath+"{token}", func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, 1<<10)
		word := r.PostFormValue("answer")
		if word != "accept" && word != "deny" {
			show(w, page{}, &api.Error{Status: http.StatusBadRequest, Message: "open the link again, and press one of its buttons"})
			return
		}
		answer := api.Answer{Accept: word == "accept"}
		q, err := node.Answer(r.Context(), r.PathValue("token"), answer)
		show(w, page{Title: Outcome(answer) + " for job " + q.Job, Text: q.Text}, err)
	})
	return routes
}

func show(w http.ResponseWriter, p page, err error) {
	status := http.StatusOK
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Status < http.StatusInternalServerError {
		status, p = refusal.Status, page{Title: "Nothing was changed", Text: refusal.Message}
	} else if err != nil {
		// The cause names paths of the node's machine, and anybody may be asking.
		status, p = http.StatusServiceUnavailable, page{Title: "The node did not answer", Text: "Open the link again in a moment."}
	}
	h := w.Header()
	h.Set("Content-Type", "text/html; charset=utf-8")
	h.Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'")
	h.Set("Cache-Control", "no-store")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("X-Robots-Tag", "noindex")
	w.WriteHeader(status)
	_ = layout().Execute(w, p) // Only a reader that has gone makes it fail.
}
