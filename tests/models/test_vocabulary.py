import pytest
import torch

from vild.models import vocabulary
from vild.models.teacher import find_teacher
from vild.schemas.errors import VildError
from vild.schemas.records import Category


def test_prompts_follow_the_papers_rules():
    filled = vocabulary.prompts(Category(name="Ice_Cream/sorbet.", synonyms=("gelato", "GELATO")))
    assert len(filled) == 2 * 63
    assert "This is a photo of an ice cream or sorbet." in filled
    assert "itap of a gelato." in filled
    assert sum(prompt.startswith("This is") for prompt in filled) == 2 * 58


def test_a_class_is_encoded_once(teacher, monkeypatch):
    found, classes = find_teacher(teacher), [Category(name="kettle"), Category(name="mug")]
    first = vocabulary.class_vectors(found, classes)
    monkeypatch.delattr(vocabulary, "_TextEncoder")
    assert torch.equal(vocabulary.class_vectors(found, classes[::-1]), first.flip(0))


def test_a_name_that_the_tokenizer_would_cut_is_refused(teacher):
    with pytest.raises(VildError, match="too long"):
        vocabulary.class_vectors(find_teacher(teacher), [Category(name="very " * 80)])
