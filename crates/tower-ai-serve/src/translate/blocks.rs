//! Puts a reply's pieces in order, as blocks that open, grow and close one at a time.
//!
//! Messages and Responses stream one block after another, but a chat server may mix the arguments of
//! several calls, and never says when one is whole. So the first call streams as it comes and stays
//! open, and whatever else follows it is held until the reply ends.
//!
//! Say the pieces are `Hi`, call 0 with `{"a"`, call 1 with `{}`, and call 0 with `:1}`. The text opens
//! and closes, and call 0 opens and gets both its pieces. At the end it closes, and call 1 is written whole.

use std::collections::{HashMap, HashSet};
use std::mem::take;

use tower_ai::ai::{Relayed, ToolCallDelta};
use tower_ai::{Error, Record, Verdict};

use super::state;

/// The most of a stream that is held, here or by a writer. No model writes a tenth as much.
const MAX_HELD: usize = 16 << 20;

#[derive(Clone, PartialEq)]
pub(crate) enum Kind {
    Text,
    Refusal,
    Thought,
    /// Reasoning with nothing to show, which only carries its signature.
    Hidden(String),
    Call {
        id: String,
        name: String,
    },
}

pub(crate) enum Step {
    Open(Kind),
    More(String),
    /// With the signature of a thought. Any other block's is empty.
    Close(String),
}

pub(crate) struct Block {
    pub(crate) kind: Kind,
    pub(crate) text: String,
    pub(crate) signature: String,
}

pub(super) struct Order {
    shows_reasoning: bool,
    /// The ids of the conversation's calls. Anthropic refuses one that recurs.
    ids: HashSet<String>,
    open: Option<Kind>,
    /// White space that may be all of its block, which Anthropic would refuse in the next request.
    blank: String,
    /// The index of the call that is open, and whether it has had arguments.
    streaming_call: Option<(usize, bool)>,
    held: Vec<(Kind, String)>,
    /// Where in `held` each call is, by its index.
    held_calls: HashMap<usize, usize>,
    /// The writer keeps all that it is given.
    is_all_held: bool,
    held_bytes: usize,
    pub(super) has_calls: bool,
    pub(super) has_refusal: bool,
    pub(super) steps: Vec<Step>,
}

impl Order {
    pub(super) fn new(shows_reasoning: bool, ids: HashSet<String>, is_all_held: bool) -> Self {
        Self {
            shows_reasoning,
            ids,
            open: None,
            blank: String::new(),
            streaming_call: None,
            held: Vec::new(),
            held_calls: HashMap::new(),
            is_all_held,
            held_bytes: 0,
            has_calls: false,
            has_refusal: false,
            steps: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, piece: Relayed) -> Result<(), Error> {
        match piece {
            Relayed::Text(text) => self.prose(Kind::Text, text),
            Relayed::Refusal(text) => {
                self.has_refusal = true;
                self.prose(Kind::Refusal, text);
            }
            Relayed::Reasoning(text) if self.shows_reasoning => self.prose(Kind::Thought, text),
            Relayed::State { message, calls } => self.state(state::write(&message, &calls)),
            Relayed::ToolCall(piece) => self.call(&piece),
            _ => {}
        }
        if self.held_bytes + self.blank.len() > MAX_HELD {
            let problem =
                format!("the reply is over {MAX_HELD} bytes, which is the most that is translated");
            return Err(Error::new(Verdict::Transient, problem));
        }
        Ok(())
    }

    pub(super) fn finish(&mut self) {
        self.close();
        for (kind, text) in take(&mut self.held) {
            match kind {
                Kind::Call { .. } => self.streaming_call = Some((0, !text.is_empty())),
                Kind::Hidden(_) => {}
                _ if text.trim().is_empty() => continue,
                _ => {}
            }
            self.open(kind);
            self.more(text);
            self.close();
        }
    }

    fn prose(&mut self, kind: Kind, text: String) {
        if self.has_calls {
            self.held_bytes += text.len();
            match self.held.last_mut() {
                Some((last, so_far)) if *last == kind => so_far.push_str(&text),
                _ => self.hold(kind, text),
            }
        } else if self.open.as_ref() == Some(&kind) {
            self.more(text);
        } else if text.trim().is_empty() {
            self.blank += &text;
        } else {
            let text = take(&mut self.blank) + &text;
            self.close();
            self.open(kind);
            self.more(text);
        }
    }

    fn state(&mut self, signature: String) {
        self.held_bytes += signature.len();
        if self.has_calls {
            self.hold(Kind::Hidden(signature), String::new());
        } else if self.open.take_if(|it| *it == Kind::Thought).is_some() {
            self.steps.push(Step::Close(signature));
        } else {
            self.close();
            self.open(Kind::Hidden(signature));
            self.close();
        }
    }

    fn call(&mut self, piece: &ToolCallDelta) {
        let (index, arguments) = (piece.index(), piece.arguments());
        if let Some((_, has_arguments)) = self.streaming_call.as_mut().filter(|it| it.0 == index) {
            *has_arguments |= !arguments.is_empty();
            return self.more(arguments.to_owned());
        }
        let name = piece.name().unwrap_or_default().to_owned();
        self.held_bytes += name.len();
        if let Some((kind, so_far)) = self
            .held_calls
            .get(&index)
            .and_then(|at| self.held.get_mut(*at))
        {
            if let Kind::Call { name: known, .. } = kind {
                known.push_str(&name);
            }
            self.held_bytes += arguments.len();
            return so_far.push_str(arguments);
        }
        // A call whose name is still to come cannot be opened.
        let streams = !self.has_calls && !name.is_empty();
        let (id, has_arguments) = (
            self.fit(piece.id().unwrap_or_default()),
            !arguments.is_empty(),
        );
        self.has_calls = true;
        if streams {
            self.close();
            self.open(Kind::Call { id, name });
            self.streaming_call = Some((index, has_arguments));
            self.more(arguments.to_owned());
        } else {
            self.held_bytes += arguments.len();
            self.held_calls.insert(index, self.held.len());
            self.hold(Kind::Call { id, name }, arguments.to_owned());
        }
    }

    /// `id`, or a new one if a provider of the caller's own API could refuse it on the next turn.
    fn fit(&mut self, id: &str) -> String {
        let is_plain = id
            .bytes()
            .all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it));
        match is_plain && (1..=64).contains(&id.len()) && self.ids.insert(id.to_owned()) {
            true => id.to_owned(),
            false => format!("call_{}", Record::new_id()),
        }
    }

    fn hold(&mut self, kind: Kind, text: String) {
        self.held_bytes += size_of::<Block>();
        self.held.push((kind, text));
    }

    fn open(&mut self, kind: Kind) {
        self.held_bytes += size_of::<Block>() * usize::from(self.is_all_held);
        self.open = Some(kind.clone());
        self.steps.push(Step::Open(kind));
    }

    fn more(&mut self, text: String) {
        self.held_bytes += text.len() * usize::from(self.is_all_held);
        self.steps
            .extend(Some(text).filter(|it| !it.is_empty()).map(Step::More));
    }

    fn close(&mut self) {
        // Callers parse a call's arguments, even if it has none.
        if let Some((_, false)) = self.streaming_call.take() {
            self.more("{}".into());
        }
        self.steps.extend(self.open.take().map(|kind| {
            Step::Close(match kind {
                Kind::Thought => state::empty(),
                Kind::Hidden(signature) => signature,
                _ => String::new(),
            })
        }));
    }
}

impl Block {
    /// Takes `step` into the blocks so far.
    pub(crate) fn apply(blocks: &mut Vec<Self>, step: &Step) {
        match (step, blocks.last_mut()) {
            (Step::Open(kind), _) => blocks.push(Self {
                kind: kind.clone(),
                text: String::new(),
                signature: String::new(),
            }),
            (Step::More(text), Some(last)) => last.text.push_str(text),
            (Step::Close(signature), Some(last)) => last.signature.clone_from(signature),
            (_, None) => {}
        }
    }
}
