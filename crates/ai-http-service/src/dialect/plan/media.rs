//! The images and files in a message.

use serde_json::Value;

use crate::dialect::written::{Written, invalid, unfit};

pub(in crate::dialect) const PDF: &str = "application/pdf";

pub(in crate::dialect) struct Media<'a> {
    pub(in crate::dialect) is_image: bool,
    /// As stated in a `data:` URL, or else as the extension suggests.
    pub(in crate::dialect) media_type: String,
    pub(in crate::dialect) place: MediaLocation<'a>,
    pub(in crate::dialect) filename: Option<&'a str>,
    pub(in crate::dialect) detail: Option<&'a str>,
}

#[derive(Clone, Copy)]
pub(in crate::dialect) enum MediaLocation<'a> {
    Base64(&'a str),
    Link(&'a str),
    /// A file that was uploaded to OpenAI.
    Id(&'a str),
}

impl<'a> Media<'a> {
    pub(super) fn image(image: &'a Value) -> Written<Self> {
        let url = image.as_str().map_or_else(|| text(image, "url"), Ok)?;
        Ok(Self {
            detail: image["detail"].as_str().filter(|detail| *detail != "auto"),
            ..Self::at(url, None, true)?
        })
    }

    pub(super) fn file(file: &'a Value) -> Written<Self> {
        let filename = file["filename"].as_str();
        match file["file_id"].as_str() {
            Some(id) if file["file_data"].is_null() => Ok(Self {
                place: MediaLocation::Id(id),
                ..Self::at("", filename, false)?
            }),
            _ => Self::at(text(file, "file_data")?, filename, false),
        }
    }

    /// Mistral's form of a file.
    pub(super) fn document(part: &'a Value) -> Written<Self> {
        Self::at(
            text(part, "document_url")?,
            part["document_name"].as_str(),
            false,
        )
    }

    fn at(url: &'a str, filename: Option<&'a str>, is_image: bool) -> Written<Self> {
        let usual = if is_image { "image/jpeg" } else { PDF };
        let guess = |name: Option<&str>| name.and_then(by_extension).unwrap_or(usual).to_owned();
        let (media_type, place) = match url
            .strip_prefix("data:")
            .map(|rest| rest.split_once(";base64,"))
        {
            Some(Some((kind, data))) => {
                let kind = kind.split(';').next().unwrap_or(kind).to_ascii_lowercase();
                (
                    kind.replace("image/jpg", "image/jpeg"),
                    MediaLocation::Base64(data),
                )
            }
            Some(None) => return unfit("a `data:` URL that is not base64"),
            None if is_image || url.contains(':') => (guess(Some(url)), MediaLocation::Link(url)),
            None => (guess(filename), MediaLocation::Base64(url)),
        };
        Ok(Self {
            is_image: is_image || media_type.starts_with("image/"),
            media_type,
            place,
            filename,
            detail: None,
        })
    }
}

fn by_extension(url: &str) -> Option<&'static str> {
    let extension = url.split(['?', '#']).next()?.rsplit_once('.')?.1;
    Some(match &*extension.to_ascii_lowercase() {
        "png" => "image/png",
        "jpg" | "jpeg" => "image/jpeg",
        "webp" => "image/webp",
        "gif" => "image/gif",
        "heic" => "image/heic",
        "pdf" => PDF,
        "txt" | "md" => "text/plain",
        "csv" => "text/csv",
        _ => return None,
    })
}

pub(super) fn text<'a>(object: &'a Value, name: &str) -> Written<&'a str> {
    object[name]
        .as_str()
        .map_or_else(|| invalid(format!("`{name}` must be a string")), Ok)
}
