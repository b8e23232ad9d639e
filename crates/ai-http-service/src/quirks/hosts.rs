//! The rules of well-known OpenAI-compatible hosts. They save the refusal that would teach them.
//!
//! | `host_rules` | Takes reasoning back as | Other rules |
//! |---|---|---|
//! | `openai` | | `max_completion_tokens`; call ids of up to 40 characters |
//! | `azure` | `reasoning_content` | as `openai` |
//! | `deepseek` | `reasoning_content`, which it requires | no `developer` role |
//! | `mistral` | | call ids of 9 letters or digits; no `developer` role, `stream_options`, `seed`, `store` or `user` |
//! | `groq`, `cerebras` | `reasoning` | |
//! | `openrouter` | `reasoning`, `reasoning_content`, `reasoning_details` | |
//! | `google` | signatures, which it requires | no `store` |
//!
//! None is sent echoed fields, and only DeepSeek and OpenRouter are sent `cache_control`. All but
//! OpenRouter get another host's way of asking for thinking in their own.

use tower_ai_core::SettingError;

use super::Quirk::{self, *};

pub(crate) struct Host {
    pub(crate) name: &'static str,
    /// It is recognised at these domains and below them.
    domains: &'static [&'static str],
    /// Whether the output cap is `max_completion_tokens`, and not `max_tokens`.
    pub(crate) has_newer_cap: bool,
    /// The carriers of reasoning that it takes in an assistant's message.
    carriers: &'static [&'static str],
    quirks: &'static [Quirk],
}

const OPENAI: &[Quirk] = &[Refuses("cache_control"), ShortCallIds, OnlyReasoningEffort];

static HOSTS: [Host; 8] = [
    Host {
        name: "openai",
        domains: &["openai.com"],
        has_newer_cap: true,
        carriers: &[],
        quirks: OPENAI,
    },
    Host {
        name: "azure",
        domains: &["azure.com"],
        has_newer_cap: true,
        carriers: &["reasoning_content"],
        quirks: OPENAI,
    },
    Host {
        name: "deepseek",
        domains: &["deepseek.com"],
        has_newer_cap: false,
        carriers: &["reasoning_content"],
        quirks: &[RefusesDeveloperRole, NeedsReasoningContent, ThinkingSwitch],
    },
    Host {
        name: "mistral",
        domains: &["mistral.ai"],
        has_newer_cap: false,
        carriers: &[],
        quirks: &[
            Refuses("cache_control"),
            Refuses("stream_options"),
            Refuses("seed"),
            Refuses("store"),
            Refuses("user"),
            RefusesDeveloperRole,
            NineCharacterCallIds,
            OnlyReasoningEffort,
        ],
    },
    Host {
        name: "groq",
        domains: &["groq.com"],
        has_newer_cap: false,
        carriers: &["reasoning"],
        quirks: &[Refuses("cache_control"), OnlyReasoningEffort],
    },
    Host {
        name: "cerebras",
        domains: &["cerebras.ai"],
        has_newer_cap: false,
        carriers: &["reasoning"],
        quirks: &[Refuses("cache_control"), OnlyReasoningEffort],
    },
    Host {
        name: "openrouter",
        domains: &["openrouter.ai"],
        has_newer_cap: false,
        carriers: &["reasoning", "reasoning_content", "reasoning_details"],
        quirks: &[],
    },
    Host {
        name: "google",
        domains: &["googleapis.com"],
        has_newer_cap: false,
        carriers: &["thought_signature"],
        quirks: &[
            Refuses("cache_control"),
            Refuses("store"),
            NeedsSignatures,
            OnlyReasoningEffort,
        ],
    },
];

impl Host {
    pub(crate) fn at(address: &str) -> Option<&'static Self> {
        let address = format!(".{}", address.trim_end_matches('.').to_ascii_lowercase());
        let is_under = |domain: &&str| address.ends_with(&format!(".{domain}"));
        HOSTS.iter().find(|host| host.domains.iter().any(is_under))
    }

    /// The host that a setting names. `none` names no host.
    pub(crate) fn named(name: &str) -> Result<Option<&'static Self>, SettingError> {
        let is_named = |known: &str| known.eq_ignore_ascii_case(name.trim());
        match HOSTS.iter().find(|host| is_named(host.name)) {
            None if !is_named("none") => {
                let names = HOSTS.each_ref().map(|host| host.name).join(", ");
                Err(SettingError::new(
                    "host_rules",
                    format!("must be one of {names} or none"),
                ))
            }
            found => Ok(found),
        }
    }

    pub(crate) fn quirks(&self) -> Vec<Quirk> {
        let carriers = crate::reasoning::CARRIERS.into_iter();
        let refused = carriers.filter(|name| !self.carriers.contains(name));
        let listed = self.quirks.iter().copied();
        listed
            .chain(refused.map(RefusesCarrier))
            .chain([RefusesEchoes])
            .collect()
    }
}
