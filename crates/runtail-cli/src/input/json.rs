//! JSON files: lines, documents and arrays of OTLP requests, and what Jaeger and Tempo wrap them in.
//!
//! The outer levels are walked here a token at a time, so only one span need be in memory.

use std::ops::RangeInclusive;
use std::{mem, thread};

use runtail_core::otlp::Part;
use runtail_core::otlp::json::{JsonError, Reader, is_key};

use super::groups::Groups;
use super::window::Window;
use super::{Fault, MAX_PIECE, jaeger, threads};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// How many arrays and envelopes may surround a request.
const MAX_WRAPPERS: usize = 8;
/// How many bytes of lines a thread takes at a time. It grows to the second where lines are long.
const SHARES: RangeInclusive<usize> = 1 << 20..=4 << 20;
/// How every line of OTLP JSON Lines starts.
const LINE_START: &[u8] = br#"{"resource"#;
/// How far ahead the end of a line is looked for.
const MAX_TORN_LINE: usize = 32 << 20;
/// How many of a file's torn lines get a warning of their own.
const MAX_TORN_NOTES: usize = 5;
const EXPECTED: &str =
    "OTLP (`resourceSpans`), or a download from Jaeger (`data`) or Tempo (`batches`)";

/// Reads a file to its end, and adds to `notes` what the user should be warned of.
pub(super) fn read(window: &mut Window, groups: &mut Groups, notes: &mut Vec<String>) -> Step {
    let mut file = JsonFile::new(window, groups);
    let mut is_empty = true;
    while file.find_document()? {
        if !file.lines_at_once()? && !file.skip_torn_line(notes)? {
            file.document(0)?;
        }
        is_empty = false;
    }
    match file.other_signals {
        _ if is_empty => return Err(Fault::CutOff("the file is empty".into())),
        0 => {}
        _ if !file.has_traces => {
            return Err(Fault::OtherKind(
                "it holds OTLP metrics or logs, not traces".into(),
            ));
        }
        1 => notes.push("left out a request of metrics or logs".into()),
        count => notes.push(format!("left out {count} requests of metrics or logs")),
    }
    if mem::take(&mut groups.had_late_resource) {
        notes.push(
            "a `resource` comes megabytes after its first spans, which were read without it".into(),
        );
    }
    Ok(())
}

struct JsonFile<'a, 'text> {
    window: &'a mut Window<'text>,
    groups: &'a mut Groups,
    span: Vec<u8>,
    /// Whether anything so far has shown that this is a trace file.
    has_traces: bool,
    other_signals: u64,
    /// Up to this offset, documents are read one at a time.
    one_by_one_until: u64,
    share: usize,
}

type Step<T = ()> = Result<T, Fault>;

impl<'a, 'text> JsonFile<'a, 'text> {
    fn new(window: &'a mut Window<'text>, groups: &'a mut Groups) -> Self {
        Self {
            window,
            groups,
            span: Vec::new(),
            has_traces: false,
            other_signals: 0,
            one_by_one_until: 0,
            share: *SHARES.start(),
        }
    }

    /// Reads the next few megabytes on several threads, if they are whole lines of traces and
    /// nothing else. Whatever is unusual is left to be read, and reported, a document at a time.
    fn lines_at_once(&mut self) -> Step<bool> {
        let offset = self.window.offset();
        if !self.has_traces || offset < self.one_by_one_until {
            return Ok(false);
        }
        let (threads, share) = (threads(), self.share);
        let in_view = self.window.at_least(threads * share)?;
        let mut rest = in_view;
        let mut next_share = || {
            let end = memchr::memrchr(b'\n', rest.get(..share)?)?;
            rest.split_off(..=end)
        };
        let shares: Vec<_> = (0..threads).map_while(|_| next_share()).collect();
        let (len, in_view) = (in_view.len() - rest.len(), in_view.len());
        if shares.len() < threads && share < *SHARES.end() {
            self.share = 2 * share;
            return self.lines_at_once();
        }
        let read: Option<Vec<Groups>> = thread::scope(|scope| {
            let (first, others) = shares.split_first()?;
            let others: Vec<_> = others
                .iter()
                .map(|lines| scope.spawn(|| read_lines(lines)))
                .collect();
            let others = others.into_iter().map(|other| other.join().ok().flatten());
            [read_lines(first)].into_iter().chain(others).collect()
        });
        let Some(read) = read else {
            self.one_by_one_until = offset + 8 * in_view as u64;
            return Ok(false);
        };
        self.window.advance(len);
        read.into_iter()
            .try_for_each(|lines| self.groups.take_from(lines))?;
        Ok(true)
    }

    /// Steps over a request that stops short where the next line starts another, as a writer leaves it
    /// when it is killed and started again. Reading on would take that line for part of this one.
    fn skip_torn_line(&mut self, notes: &mut Vec<String>) -> Step<bool> {
        let head = self.window.at_least(LINE_START.len())?;
        let mut pairs = head
            .iter()
            .take_while(|byte| !is_padding(byte))
            .zip(LINE_START);
        if !pairs.all(|(byte, expected)| byte == expected) {
            return Ok(false);
        }
        let len = loop {
            let in_view = self.window.bytes().len();
            match memchr::memchr(b'\n', self.window.bytes()) {
                Some(end) => break end + 1,
                None if self.window.is_drained() || in_view >= MAX_TORN_LINE => return Ok(false),
                None => self.window.at_least(MAX_TORN_LINE.min(2 * in_view))?,
            };
        };
        let (line, next) = self.window.at_least(len + LINE_START.len())?.split_at(len);
        let padding = line
            .iter()
            .rev()
            .take_while(|byte| is_padding(byte))
            .count();
        let is_torn = next.starts_with(LINE_START)
            && Reader::new(&line[..len - padding])
                .skip()
                .is_err_and(|error| error.is_cut_off());
        if is_torn {
            if notes.len() < MAX_TORN_NOTES {
                let (line, _) = self.window.line_and_column(0);
                notes.push(format!("line {line} is cut off, and was left out"));
            } else if notes.len() == MAX_TORN_NOTES {
                notes.push("more lines are cut off, and were left out".into());
            }
            self.window.advance(len);
        }
        Ok(is_torn)
    }

    /// Steps over what may lie between documents, and says whether another follows.
    fn find_document(&mut self) -> Step<bool> {
        loop {
            let bytes = self.window.at_least(BYTE_ORDER_MARK.len())?;
            // Files that were joined keep their marks, and old Windows tools end one with Ctrl-Z.
            let gap = match bytes {
                [] => return Ok(false),
                _ if bytes.starts_with(BYTE_ORDER_MARK) => BYTE_ORDER_MARK.len(),
                [0x1a] => 1,
                _ => bytes.len() - bytes.trim_ascii_start().len(),
            };
            if gap == 0 {
                return Ok(true);
            }
            self.window.advance(gap);
        }
    }

    fn document(&mut self, wrappers: usize) -> Step {
        let first = self.step(|json| json.peek())?;
        match first {
            _ if wrappers > MAX_WRAPPERS => Err(self.fault(
                0,
                &format!("requests are nested more than {MAX_WRAPPERS} deep"),
            )),
            b'[' => self.items(|file| file.document(wrappers + 1)),
            b'{' => {
                self.object(wrappers)?;
                self.groups.end_request()
            }
            _ => Err(self
                .cut_off_at(0)
                .filter(|_| self.has_traces)
                .unwrap_or_else(|| {
                    self.fault(0, &format!("expected a JSON object that is {EXPECTED}"))
                })),
        }
    }

    fn object(&mut self, wrappers: usize) -> Step {
        let (first_key, _) = self.look(|json| json.first_key(str::to_owned))?;
        match first_key.as_deref() {
            // Java's logging exporter writes each `ResourceSpans` bare.
            Some("resource" | "scopeSpans") => return self.resource_spans(),
            Some("traceID" | "spans" | "processes") => return self.jaeger_trace(),
            _ => {}
        }
        let mut is_known = first_key.is_none();
        let mut hint = "";
        self.entries(|file, key| {
            let was_known = mem::replace(&mut is_known, true);
            match key {
                _ if is_key(key, "resourceSpans") => {
                    file.has_traces = true;
                    file.items(Self::resource_spans)
                }
                "data" if file.step(|json| json.peek())? == b'[' => file.items(Self::jaeger_trace),
                // The query APIs of Jaeger 2 and Tempo put a request in an envelope.
                "result" | "trace" if file.step(|json| json.peek())? == b'{' => {
                    file.document(wrappers + 1)
                }
                _ if is_key(key, "resourceMetrics") || is_key(key, "resourceLogs") => {
                    file.other_signals += 1;
                    file.items(Self::skip)
                }
                _ => {
                    is_known = was_known;
                    hint = other_format(key).unwrap_or(hint);
                    file.skip()
                }
            }
        })?;
        match is_known {
            true => Ok(()),
            false => Err(self.fault(
                0,
                &format!("the object that ends here is not {EXPECTED}{hint}"),
            )),
        }
    }

    fn resource_spans(&mut self) -> Step {
        self.entries(|file, key| {
            if is_key(key, "scopeSpans") {
                file.has_traces = true;
                return file.items(Self::scope_spans);
            } else if is_key(key, "resource") {
                file.groups.origin.resource = file.part(Part::Resource)?.to_vec();
            } else if is_key(key, "schemaUrl") {
                file.groups.origin.resource_schema_url = file.text()?;
            } else {
                file.skip()?;
            }
            Ok(())
        })?;
        if !self.has_traces {
            return Err(self.fault(0, &format!("the object that ends here is not {EXPECTED}")));
        }
        self.groups.end_resource()
    }

    fn scope_spans(&mut self) -> Step {
        self.entries(|file, key| {
            if is_key(key, "spans") {
                return file.items(|file| {
                    file.part(Part::Span)?;
                    file.groups.push(&file.span)
                });
            } else if is_key(key, "scope") {
                file.groups.origin.scope = file.part(Part::Scope)?.to_vec();
            } else if is_key(key, "schemaUrl") {
                file.groups.origin.scope_schema_url = file.text()?;
            } else {
                file.skip()?;
            }
            Ok(())
        })?;
        self.groups.end_scope();
        Ok(())
    }

    fn jaeger_trace(&mut self) -> Step {
        self.step(|json| json.peek())?;
        let ((), len) = self.look(|json| json.skip().map(drop))?;
        match jaeger::read_trace(&self.window.bytes()[..len]) {
            Ok(spans) => {
                for (origin, span) in spans {
                    if *origin != self.groups.origin {
                        self.groups.end_scope();
                        self.groups.end_resource()?;
                        self.groups.origin = (*origin).clone();
                    }
                    self.groups.push(&span)?;
                }
            }
            Err((at, cause)) => return Err(self.fault(at, &format!("not a Jaeger trace: {cause}"))),
        }
        self.has_traces = true;
        self.window.advance(len);
        self.groups.end_scope();
        self.groups.end_resource()?;
        self.groups.end_request()
    }

    fn part(&mut self, part: Part) -> Step<&[u8]> {
        let mut encoded = mem::take(&mut self.span);
        self.step(|json| {
            encoded.clear();
            json.part(part, &mut encoded)
        })?;
        self.span = encoded;
        Ok(&self.span)
    }

    fn text(&mut self) -> Step<String> {
        self.step(|json| match json.take_null()? {
            true => Ok(String::new()),
            false => json.string(str::to_owned),
        })
    }

    fn skip(&mut self) -> Step {
        self.step(|json| json.skip().map(drop))
    }

    /// Calls `each` at the value of every key of an object.
    fn entries(&mut self, mut each: impl FnMut(&mut Self, &str) -> Step) -> Step {
        let mut next = self.step(|json| json.first_key(str::to_owned))?;
        while let Some(key) = next {
            each(self, &key)?;
            next = self.step(|json| json.next_key(str::to_owned))?;
        }
        Ok(())
    }

    /// Calls `each` at every item of an array.
    fn items(&mut self, mut each: impl FnMut(&mut Self) -> Step) -> Step {
        let mut more = self.step(|json| json.first_item())?;
        while more {
            each(self)?;
            more = self.step(|json| json.next_item())?;
        }
        Ok(())
    }

    /// Runs `read` on the unread text, and moves past what it took.
    fn step<T>(&mut self, read: impl FnMut(&mut Reader<'_>) -> Result<T, JsonError>) -> Step<T> {
        let (value, len) = self.look(read)?;
        self.window.advance(len);
        Ok(value)
    }

    /// Runs `read` on the unread text, again with twice as much for as long as it runs out, and
    /// says how many bytes it took.
    fn look<T>(
        &mut self,
        mut read: impl FnMut(&mut Reader<'_>) -> Result<T, JsonError>,
    ) -> Step<(T, usize)> {
        loop {
            let in_view = self.window.bytes().len();
            let mut json = Reader::new(self.window.bytes());
            let is_last_try = self.window.is_drained();
            match read(&mut json) {
                // A number at the edge of the window may go on beyond it.
                Ok(_) if json.position() == in_view && !is_last_try => {}
                Ok(value) => return Ok((value, json.position())),
                Err(error) if error.is_cut_off() && !is_last_try => {}
                Err(error) => return Err(self.json_fault(&error)),
            }
            if in_view > MAX_PIECE {
                let limit = MAX_PIECE >> 20;
                return Err(self.fault(
                    0,
                    &format!("a span or other value is over the limit of {limit} MiB"),
                ));
            }
            self.window
                .at_least((2 * in_view).clamp(1, MAX_PIECE + 1))?;
        }
    }

    fn json_fault(&self, error: &JsonError) -> Fault {
        self.cut_off_at(error.offset())
            .unwrap_or_else(|| self.fault(error.offset(), error.cause()))
    }

    /// The fault of a file that ends at the byte that is `ahead` of those read, if it does.
    fn cut_off_at(&self, ahead: usize) -> Option<Fault> {
        let (text, rest) = self.window.bytes().split_at(ahead);
        (self.window.is_drained() && rest.iter().all(is_padding)).then(|| {
            let (line, _) = self.window.line_and_column(text.trim_ascii_end().len());
            Fault::CutOff(format!("line {line} is cut off"))
        })
    }

    /// A fault at the byte that is `ahead` of those read.
    fn fault(&self, ahead: usize, cause: &str) -> Fault {
        let (line, column) = self.window.line_and_column(ahead);
        let message = format!("line {line}, column {column}: {cause}");
        match self.has_traces {
            true => Fault::Damaged(message),
            false => Fault::OtherKind(message),
        }
    }
}

/// An editor may have added a newline, and a crash may have left zeros.
fn is_padding(byte: &u8) -> bool {
    *byte == 0 || byte.is_ascii_whitespace()
}

/// The spans of `lines`, if those are whole requests of traces.
fn read_lines(lines: &[u8]) -> Option<Groups> {
    let (mut window, mut groups) = (Window::over(lines), Groups::default());
    let mut file = JsonFile::new(&mut window, &mut groups);
    while file.find_document().ok()? {
        file.document(0).ok()?;
    }
    (file.other_signals == 0).then_some(groups)
}

/// What a key that none of our formats has suggests.
fn other_format(key: &str) -> Option<&'static str> {
    Some(match key {
        "localEndpoint" => "; it looks like Zipkin's format, which a Collector can convert",
        "parent_id" | "instrumentationScope" => {
            "; it looks like the output of an SDK's console exporter, so use an OTLP exporter"
        }
        "model_calls" => "; it looks like a summary of a run, not its spans",
        "errors" => "; it looks like the answer to a query that failed",
        _ => return None,
    })
}
