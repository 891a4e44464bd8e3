package errtext

import (
	"cmp"
	"encoding/json"
	"html"
	"regexp"
	"strings"
	"unicode"

	"github.com/weir/weir/internal/base/plain"
)

// MaxSearched is how many bytes of an error or of a program's output are searched for a stack trace.
const MaxSearched = 64 << 10

const (
	// detailsMark follows a line that Headed has put first. What comes after it may be cut, so it is not searched again.
	detailsMark = "\nDetails:\n"

	// maxHeading is the most characters of such a line.
	maxHeading = 500
)

var (
	// introduction matches what weir, or a handler in Go, has written before another program's output.
	introduction = regexp.MustCompile(`^(.*?(?:HTTP \d{3}|exit status \d+|signal: [a-z ]+(?:\(core dumped\))?|the worker answered [\w-]+): )|^(.*: )Traceback \(most recent`)

	pythonFrame     = regexp.MustCompile(`^File ".*", line \d+`)
	pythonException = regexp.MustCompile(`^[\pL_][\pL\pN_.<>]*(?::|$)`)

	// pythonMember is the rule above each exception of an ExceptionGroup, which has no frames unless it was raised.
	pythonMember = regexp.MustCompile(`^\+(?:-\+)?-+ \d+ -+$`)

	// These are for Java and Node, which print an exception above its frames.
	frame     = regexp.MustCompile(`^(?:at .*(?:\)|:\d+)(?: \{| ~?\[.*\]|,)?|\.\.\. \d+ (?:more|common frames omitted))$`)
	exception = regexp.MustCompile(`^[\w$.]*(?:Error|Exception)(?: \[\w+\])?(?::|$)`)
	uncaught  = regexp.MustCompile(`^(?:Exception in thread ".*?" |Uncaught )`)

	goroutine = regexp.MustCompile(`^goroutine \d+ .*\]:$`)

	// jsonLines matches a JSON string that has a line break.
	jsonLines = regexp.MustCompile(`"(?:[^"\\]|\\.)*\\n(?:[^"\\]|\\.)*"`)
	htmlLines = strings.NewReplacer("<pre>", "\n", "</pre>", "\n", "<br>", "\n", "&nbsp;", " ")
)

// Line returns the line that names an error. That is its first, unless it has a stack trace. Then it is the
// exception's line, after an introduction such as "HTTP 500: ".
func Line(text string) string {
	text = plain.Unescape(text)
	first, _, _ := strings.Cut(text, "\n")
	if strings.HasPrefix(text[len(first):], detailsMark) || !hasLineBreak(text) {
		return first
	}
	intro, output := cutIntroduction(text)
	if line := Exception(output); line != "" {
		return intro + line
	}
	if !strings.ContainsFunc(first[len(intro):], unicode.IsLetter) { // such as the brace of indented JSON
		return strings.Join(strings.Fields(text), " ")
	}
	return strings.TrimSuffix(first, "\r")
}

// Lead returns an error with the exception of its stack trace first, where no cut takes it away.
func Lead(text string) string {
	text = plain.Unescape(text)
	if !hasLineBreak(text) || strings.Contains(text, detailsMark) {
		return text
	}
	intro, output := cutIntroduction(text)
	return intro + Headed(Exception(output), output)
}

// Headed returns details under a line that Line will find. It adds nothing if line is empty, or is their first already.
func Headed(line, details string) string {
	if first, _, _ := strings.Cut(details, "\n"); line == "" || line == strings.TrimSpace(first) {
		return details
	}
	return plain.Cut(line, maxHeading) + detailsMark + details
}

// hasLineBreak reports whether text has one, which may be escaped in JSON. Without one it has no trace.
func hasLineBreak(text string) bool {
	return strings.Contains(text, "\n") || strings.Contains(text, `\n`)
}

func cutIntroduction(text string) (intro, output string) {
	first, _, _ := strings.Cut(text, "\n")
	if match := introduction.FindStringSubmatch(first[:min(len(first), maxHeading)]); match != nil {
		intro = cmp.Or(match[1], match[2])
	}
	return intro, text[len(intro):]
}

// Exception returns the line that names the exception of the last stack trace in a program's output, or "".
// It knows those of Python, Java, Node and Go, also within JSON or a page. Of Java's and Node's it takes the root cause.
func Exception(output string) string {
	output = output[:min(len(output), MaxSearched)]
	line := lastException(output)
	if line == "" && strings.Contains(output, "<br>") {
		line = lastException(html.UnescapeString(htmlLines.Replace(output)))
	}
	if line != "" || !strings.Contains(output, `\n`) {
		return line
	}
	for _, quoted := range jsonLines.FindAllString(output, -1) {
		var text string
		if json.Unmarshal([]byte(quoted), &text) == nil {
			line = cmp.Or(lastException(text), line)
		}
	}
	return line
}

func lastException(output string) string {
	var r traceReader
	for line := range strings.Lines(output) {
		r.read(line)
	}
	return r.found
}

// A traceReader looks for stack traces, one line at a time.
type traceReader struct {
	found string

	// pythonIndent is the indentation of the last frame of a Python traceback whose exception is yet to come, or zero.
	pythonIndent int

	// These wait for a frame, which shows that they begin a trace.
	lastException, lastUnindented, lastPanic string
}

func (r *traceReader) read(line string) {
	line = strings.TrimRightFunc(line, unicode.IsSpace)
	if inGroup, ok := strings.CutPrefix(strings.TrimLeft(line, " "), "| "); ok { // as Python prints an ExceptionGroup
		line = inGroup
	}
	text := strings.TrimLeft(line, " \t")
	indent := len(line) - len(text)
	switch {
	case text == "":
	case indent > 0 && pythonFrame.MatchString(text):
		r.pythonIndent = indent
	case pythonMember.MatchString(text):
		r.pythonIndent = 1
	case r.pythonIndent > 0:
		r.readPython(text, indent)
	case indent > 0 && frame.MatchString(text):
		r.found = cmp.Or(r.lastException, r.lastUnindented, r.found)
		r.lastException = ""
		r.lastUnindented = ""
	case strings.HasPrefix(text, "[cause]: "):
		r.lastException = strings.TrimPrefix(text, "[cause]: ")
	case indent == 0:
		r.readUnindented(text)
	}
}

// readPython reads a line below a frame. The exception is the first that is indented less than the frame.
func (r *traceReader) readPython(text string, indent int) {
	if indent >= r.pythonIndent {
		return
	}
	r.pythonIndent = 0
	if pythonException.MatchString(text) {
		r.found = text
	}
}

func (r *traceReader) readUnindented(text string) {
	text = text[len(uncaught.FindString(text)):]
	cause, isCause := strings.CutPrefix(text, "Caused by: ")
	switch {
	case isCause, exception.MatchString(text):
		r.lastException = cause
	case strings.HasPrefix(text, "panic: "), strings.HasPrefix(text, "fatal error: "):
		r.lastPanic = text
	case goroutine.MatchString(text):
		r.found = cmp.Or(r.lastPanic, r.found)
	default:
		r.lastUnindented = text
	}
}
