use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::RequestOptions;
use crate::fields::Fields;
use crate::options::option_methods;
use crate::payload::Payload;
use crate::read::Loose;
use crate::receipt::{Receipt, receipt_methods};
use crate::tokens::{estimate_json_tokens, likely_json_tokens, most_json_tokens};

/// More than a chat may have, since an input can be a list of token ids.
const MAX_INPUT_VALUES: usize = 500_000;

/// OpenAI takes 300,000 tokens in a request, and our count is a guess.
const MAX_PART_TOKENS: u64 = 150_000;

/// Texts to be turned into vectors. Clones share the texts.
///
/// It deserialises from an OpenAI embeddings body, and keeps the fields that it does not know.
#[derive(Clone)]
pub struct EmbeddingRequest {
    pub(crate) input: Payload<Value>,
    pub(crate) fields: Arc<Fields>,
    options: RequestOptions,
}

impl EmbeddingRequest {
    fn new(input: Payload<Value>, fields: Fields) -> Self {
        Self {
            input,
            fields: fields.into(),
            options: RequestOptions::default(),
        }
    }

    /// Asks for vectors of this length, from a model that can shorten them.
    #[must_use]
    pub fn dimensions(self, dimensions: u32) -> Self {
        self.field("dimensions", dimensions)
    }

    /// Sets any other field of an OpenAI embeddings body, but for `input` and `model`.
    #[must_use]
    pub fn field(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        Arc::make_mut(&mut self.fields).set_extra(name.into(), &value.into(), "input");
        self
    }

    option_methods!();

    /// A guess at the input's tokens. See [`estimate_tokens`](crate::estimate_tokens).
    pub fn estimated_tokens(&self) -> u64 {
        estimate_json_tokens(&self.input.read())
    }

    /// The same, but right on average in any script, where that errs high outside English.
    pub fn likely_tokens(&self) -> u64 {
        likely_json_tokens(&self.input.read())
    }

    /// A guess that errs high, for a cost cap.
    pub fn most_tokens(&self) -> u64 {
        most_json_tokens(&self.input.read())
    }

    /// How many vectors it asks for.
    pub fn input_count(&self) -> usize {
        self.clone().inputs().len()
    }

    /// Its inputs in order, as requests of up to `max_inputs` that a provider's limit on tokens allows.
    /// `None` if it fits in one.
    pub fn split(&self, max_inputs: usize) -> Option<Vec<Self>> {
        // A clone, so that the request itself does not stay parsed while it waits.
        let whole = self.clone();
        let (mut starts, mut tokens) = (vec![0], 0);
        for (at, input) in whole.inputs().iter().enumerate() {
            let (more, count) = (likely_json_tokens(input), at - starts[starts.len() - 1]);
            tokens += more;
            if count > 0 && (count >= max_inputs || tokens > MAX_PART_TOKENS) {
                starts.push(at);
                tokens = more;
            }
        }
        starts.push(whole.inputs().len());
        let part = |ends: &[usize]| Self {
            input: Payload::new(whole.inputs()[ends[0]..ends[1]].into()),
            ..self.clone()
        };
        (starts.len() > 2).then(|| starts.windows(2).map(part).collect())
    }

    /// Each thing to be embedded. A list of numbers is one, as token ids.
    pub(crate) fn inputs(&self) -> &[Value] {
        match self.input.keep() {
            Value::Array(items) if !items.first().is_some_and(Value::is_number) => items,
            one => std::slice::from_ref(one),
        }
    }

    pub(crate) fn wants_base64(&self) -> bool {
        self.fields.get("encoding_format") == Some("base64")
    }
}

impl From<&str> for EmbeddingRequest {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<String> for EmbeddingRequest {
    fn from(text: String) -> Self {
        vec![text].into()
    }
}

impl From<Vec<String>> for EmbeddingRequest {
    fn from(texts: Vec<String>) -> Self {
        Self::new(Payload::new(texts.into()), Fields::default())
    }
}

impl<'de> Deserialize<'de> for EmbeddingRequest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (input, fields) = Fields::split(deserializer, "input", MAX_INPUT_VALUES)?;
        let input = input.parse(|input: &Value| input.is_string() || input.is_array());
        let problem = || D::Error::custom("`input` must be a string or a list");
        Ok(Self::new(input.ok_or_else(problem)?, fields))
    }
}

impl fmt::Debug for EmbeddingRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EmbeddingRequest")
            .field("inputs", &self.input_count())
            .finish_non_exhaustive()
    }
}

/// The vectors for an [`EmbeddingRequest`]. Clones share them.
#[derive(Clone)]
pub struct EmbeddingReply {
    pub(crate) vectors: Arc<[Vec<f32>]>,
    /// The body, if it was an OpenAI one.
    pub(crate) verbatim: Option<Bytes>,
    /// Its vectors are not lists of numbers, each with its index and in order.
    pub(crate) needs_mending: bool,
    pub(crate) base64: bool,
    pub(crate) receipt: Box<Receipt>,
}

receipt_methods!(EmbeddingReply);

impl EmbeddingReply {
    /// One vector for each input, in the inputs' order.
    pub fn vectors(&self) -> &[Vec<f32>] {
        &self.vectors
    }

    /// The replies to the parts of a [split](EmbeddingRequest::split) request as one, with the last's source.
    pub fn join(mut parts: Vec<Self>) -> Option<Self> {
        let vectors = parts
            .iter()
            .flat_map(|it| it.vectors.iter().cloned())
            .collect();
        let usage: Option<_> = parts.iter().map(Self::usage).sum();
        let mut whole = parts.pop()?;
        for earlier in parts.into_iter().rev() {
            whole
                .receipt
                .report
                .prepend(earlier.receipt.report.attempts);
            whole.receipt.warnings.splice(..0, earlier.receipt.warnings);
        }
        (whole.vectors, whole.verbatim, whole.receipt.usage) = (vectors, None, usage);
        Some(whole)
    }

    /// The reply as OpenAI writes it, in the `encoding_format` that the request named.
    ///
    /// One from an OpenAI-compatible provider keeps all its fields.
    pub fn to_openai(&self) -> Value {
        let verbatim = self
            .verbatim
            .as_ref()
            .and_then(|body| serde_json::from_slice(body).ok());
        let mut body = verbatim
            .filter(Value::is_object)
            .unwrap_or_else(|| self.envelope());
        let mut sent = match body["data"].take() {
            Value::Array(items) => items,
            _ => Vec::new(),
        };
        sent.retain(Value::is_object);
        // Each index is read as it was for `vectors`, so that the two are in one order.
        sent.sort_by_key(|item| <Loose<'_>>::deserialize(&item["index"]).ok()?.number());
        sent.resize(self.vectors.len(), json!({"object": "embedding"}));
        for (index, (item, vector)) in sent.iter_mut().zip(self.vectors()).enumerate() {
            item["index"] = index.into();
            if self.base64 {
                let bytes: Vec<u8> = vector.iter().flat_map(|x| x.to_le_bytes()).collect();
                item["embedding"] = BASE64_STANDARD.encode(bytes).into();
            } else if !item["embedding"].is_array() {
                item["embedding"] = vector.as_slice().into();
            }
        }
        body["data"] = sent.into();
        body
    }

    /// [`to_openai`](Self::to_openai) as JSON to send on. A body that needs no change is not parsed again.
    pub fn to_openai_json(&self) -> Bytes {
        match &self.verbatim {
            Some(body) if !self.needs_mending && !self.base64 => body.clone(),
            None if !self.base64 => self.floats_json(),
            _ => self.to_openai().to_string().into(),
        }
    }

    /// Written a vector at a time, since a parsed number takes eight times the memory of a float.
    fn floats_json(&self) -> Bytes {
        let mut json = String::from(r#"{"data":["#);
        for (index, vector) in self.vectors.iter().enumerate() {
            let (comma, floats) = (
                if index > 0 { "," } else { "" },
                serde_json::to_string(vector),
            );
            let floats = floats.unwrap_or_default();
            json +=
                &format!(r#"{comma}{{"object":"embedding","index":{index},"embedding":{floats}}}"#);
        }
        (json + "]," + &self.envelope().to_string()[1..]).into()
    }

    fn envelope(&self) -> Value {
        let tokens = self.usage().unwrap_or_default().input_tokens;
        let usage = json!({"prompt_tokens": tokens, "total_tokens": tokens});
        json!({"object": "list", "model": self.model(), "usage": usage})
    }
}
