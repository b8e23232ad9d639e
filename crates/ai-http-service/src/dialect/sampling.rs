//! The models that refuse sampling settings, going by their names. Any other teaches us by a refusal.

use super::effort::{THINKING_FIELDS, Thinking, version};
use crate::fields::Fields;
use crate::quirks::{Quirk, SAMPLING};

/// The quirks that leave the caller's sampling settings out, if `model` would refuse them.
///
/// `fields` are the request's for this provider, the request's, and the provider's.
pub(crate) fn refused_sampling(model: &str, fields: [&Fields; 3]) -> Vec<Quirk> {
    let is_set = |name: &&str| fields[..2].iter().any(|it| it.0.contains_key(*name));
    let mut quirks = Vec::from_iter(
        SAMPLING
            .into_iter()
            .filter(is_set)
            .map(Quirk::RefusesCallers),
    );
    if !quirks.is_empty() && !refuses(model, fields) {
        quirks.clear();
    }
    quirks
}

fn refuses(model: &str, fields: [&Fields; 3]) -> bool {
    let name = model
        .rsplit('/')
        .next()
        .unwrap_or(model)
        .to_ascii_lowercase();
    let mut asked = (fields.into_iter()).flat_map(|it| THINKING_FIELDS.map(|name| it.0.get(name)));
    let thinking = asked.find_map(|json| Thinking::read(json?));
    let gpt = version(&name, "gpt").filter(|_| !name.contains("-chat") && !name.contains("-oss"));
    match (gpt, thinking) {
        // Azure spells 3.5 as 35.
        (Some((..5 | 35, _)), _) => false,
        (Some(_), Some(thinking)) => thinking != Thinking::OFF,
        // From 5.1 to 5.5 they do not reason unless asked.
        (Some(version), None) => !((5, 1)..=(5, 5)).contains(&version),
        (None, _) => {
            matches!(
                name.as_bytes(),
                [b'o', b'1'..=b'9'] | [b'o', b'1'..=b'9', b'-', ..]
            ) || version(&name, "claude").is_some_and(|it| it >= (4, 7))
        }
    }
}
